use std::path::PathBuf;

use clap::{Args, Parser, Subcommand, ValueEnum};

/// Loads databases, files and streams incrementally into Parquet and Iceberg tables.
#[derive(Parser)]
#[command(name = "tidemark", version)]
pub struct Arguments {
    /// The definition file
    #[arg(short, long, global = true, value_name = "FILE", default_value = "tidemark.yaml")]
    pub config: PathBuf,

    /// Operate this deployed stack, with the definition that was applied to it
    #[arg(long, global = true, value_name = "NAME", env = "TIDEMARK_STACK")]
    pub stack: Option<String>,

    /// With --stack: read the sources from this machine, and not through the stack's extractor
    #[arg(long, global = true)]
    pub here: bool,

    /// Print one JSON object on standard output
    #[arg(long, global = true)]
    pub json: bool,

    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Load a sample shop, change it, and load the changes. Needs no AWS and no server
    Demo {
        /// Where to put the shop and its lake
        #[arg(long, default_value = "tidemark-demo")]
        dir: PathBuf,
    },
    /// Write a definition for a database, choosing a strategy for each table
    Init {
        /// postgres://user:password@host/database, the same with mysql:// or redshift://, or sqlite:file.db
        url: String,
        /// Replace the definition file if there is one
        #[arg(long)]
        force: bool,
        /// The Secrets Manager secret that holds the password
        #[arg(long, value_name = "NAME")]
        secret: Option<String>,
    },
    /// Show the plan, and upload the definition to a stack
    Apply {
        /// List the definitions that were applied, and change nothing
        #[arg(long, conflicts_with = "to")]
        history: bool,
        /// Go back to the definition with this number, in place of the file
        #[arg(long, value_name = "NUMBER")]
        to: Option<u64>,
    },
    /// Copy the definition's lake into a new stack, which then continues loading it
    Adopt {
        /// Copy the lake that a deleted stack has left, by that stack's Name
        #[arg(long, value_name = "NAME", requires = "state_table")]
        from: Option<String>,
        /// The DynamoDB table that it has left
        #[arg(long, value_name = "TABLE", requires = "from")]
        state_table: Option<String>,
    },
    /// Say what the next run would do, or with --stack what `apply` would lead to. Changes nothing
    Plan(Tables),
    /// Send a temporary table through a stack, and report what does not work
    Selftest,
    /// List or redrive the messages in a stack's dead-letter queues
    #[command(subcommand)]
    DeadLetters(DeadLetterCommand),
    /// Print completions for a shell
    Completions { shell: clap_complete::Shell },
    /// Print the JSON Schema of the definition file, for an editor
    Schema,
    #[command(flatten)]
    OnTables(TableCommand),
}

#[derive(Subcommand)]
pub enum TableCommand {
    /// Test access, and say which changes each table's strategy would miss
    Check(Tables),
    /// Bring tables up to date now, and wait
    Run(RunArguments),
    /// Show the state of each table
    Status(Tables),
    /// Show the history of runs and commands
    Runs {
        #[command(flatten)]
        tables: Tables,
        /// How many to show for each table
        #[arg(long, default_value_t = 20)]
        limit: usize,
    },
    /// Print the rows of a curated table
    Show {
        /// The table, as SOURCE.TABLE or as a name that only one source has
        table: String,
        /// How the rows are printed
        #[arg(long, value_enum, default_value_t = Format::Table)]
        format: Format,
        /// How many rows to print [default: 100 as a table, otherwise all]
        #[arg(long)]
        limit: Option<usize>,
        /// Also print the columns that say which file a row came from
        #[arg(long)]
        provenance: bool,
    },
    /// Print the SQL that makes the curated tables views in DuckDB
    Attach(Tables),
    /// Trace a table's columns to their source, or a row to its runs and files
    Lineage {
        /// The table, as SOURCE.TABLE or as a name that only one source has
        table: String,
        /// The row's key: one value for each of its columns
        #[arg(long, num_args = 1.., allow_negative_numbers = true, value_name = "VALUE")]
        key: Vec<String>,
        /// Print the latest runs as OpenLineage events, one to a line
        #[arg(long, conflicts_with_all = ["key", "json"])]
        openlineage: bool,
        /// How many versions of the row, or how many runs
        #[arg(long, default_value_t = 20)]
        limit: usize,
    },
    /// Write one HTML page with freshness, runs, quality, schema changes and lineage
    Report {
        #[command(flatten)]
        tables: Tables,
        #[arg(short, long, value_name = "FILE", default_value = "tidemark-report.html")]
        output: PathBuf,
    },
    /// Show or move a table's bookmark
    #[command(subcommand)]
    Bookmark(BookmarkCommand),
    /// Load a range of the cursor again, leaving the bookmark alone
    Backfill {
        #[command(flatten)]
        target: Target,
        /// The first value of the cursor's leading column, or the first file's name
        #[arg(long, allow_hyphen_values = true, required_unless_present = "to")]
        from: Option<String>,
        /// The last value, which is included. For a time, a date means all of that day
        #[arg(long, allow_hyphen_values = true)]
        to: Option<String>,
    },
    /// List the files and rows that were rejected, or try them again
    #[command(subcommand)]
    Quarantine(QuarantineCommand),
    /// Publish, or leave out, a batch that a check has blocked
    #[command(subcommand)]
    Batch(BatchCommand),
    /// Take a curated table back to how an earlier run left it
    Rollback {
        /// The table, as SOURCE.TABLE or as a name that only one source has
        table: String,
        /// The run's number, from `tidemark runs`
        run: u64,
    },
    /// Rebuild a curated table from the raw zone, as the definition now describes it
    Rebuild {
        /// The table, as SOURCE.TABLE or as a name that only one source has
        table: String,
    },
    /// Permanently remove one key from every zone, and keep it out of later runs
    Erase {
        /// The table, as SOURCE.TABLE or as a name that only one source has
        table: String,
        /// One for each column of the key
        #[arg(required = true, allow_negative_numbers = true)]
        values: Vec<String>,
        /// Confirm: this cannot be undone, and the table loses its earlier snapshots
        #[arg(long, short)]
        yes: bool,
    },
    /// Permanently apply a new `mask` to the values that are already stored
    Mask {
        /// The table, as SOURCE.TABLE or as a name that only one source has
        table: String,
        /// Confirm: this cannot be undone, and the table loses its earlier snapshots
        #[arg(long, short)]
        yes: bool,
    },
    /// Remove a table's state, files and catalog entries, whether or not it is still defined
    Drop {
        /// The table, as SOURCE.TABLE or as a name that only one source has
        table: String,
        /// Confirm: this cannot be undone. Without it, the command only lists what it would remove
        #[arg(long, short)]
        yes: bool,
    },
    /// Compact files, expire snapshots and delete orphan files now. Runs also do this by themselves
    Maintain(Tables),
    /// Manage what `strategy: cdc` keeps in a database
    #[command(subcommand)]
    Log(LogCommand),
    /// Compare curated tables with their sources, and name the keys that differ
    Verify {
        #[command(flatten)]
        tables: Tables,
        /// Fix the rows that differ
        #[arg(long)]
        repair: bool,
        /// Let the repair delete most of a table
        #[arg(long, requires = "repair")]
        allow_deletes: bool,
    },
}

#[derive(Args, Default)]
pub struct Tables {
    /// Tables, as source.table, or whole sources [default: all]
    #[arg(value_name = "TABLE")]
    pub names: Vec<String>,
}

#[derive(Args, Default)]
pub struct RunArguments {
    #[command(flatten)]
    pub tables: Tables,
    /// Keep running: follow the schedules, the logs and the input files until SIGTERM or Ctrl-C
    #[arg(long, conflicts_with_all = ["stop_after", "max_batches", "allow_deletes"])]
    pub watch: bool,
    /// Stop once the raw zone is written. The curated tables are updated later
    #[arg(long, value_enum, value_name = "ZONE")]
    pub stop_after: Option<StopAfter>,
    /// Stop a long load after this many batches; the next run continues from there
    #[arg(long, value_name = "COUNT", conflicts_with = "stack", value_parser = clap::value_parser!(u64).range(1..))]
    pub max_batches: Option<u64>,
    /// How many tables to work on at once [default: three for each processor, up to 8; 16 on a stack]
    #[arg(long, short, value_name = "COUNT", value_parser = clap::value_parser!(u16).range(1..=256))]
    pub jobs: Option<u16>,
    /// Confirm that the named tables may lose most of their rows
    #[arg(long, requires = "names")]
    pub allow_deletes: bool,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum StopAfter {
    Raw,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Format {
    Table,
    /// Every value exactly as it is
    Csv,
    /// For a spreadsheet: no value can be taken for a formula
    SafeCsv,
    Jsonl,
}

/// The table of a command that may read rows again.
#[derive(Args)]
pub struct Target {
    /// The table, as SOURCE.TABLE or as a name that only one source has
    pub table: String,
    /// Go ahead even though rows may be duplicated, or a stream's table emptied
    #[arg(long, short)]
    pub yes: bool,
}

#[derive(Subcommand)]
pub enum BookmarkCommand {
    /// Show bookmarks
    Show(Tables),
    /// Leave the bookmark where it is. Runs go on loading changes, except under `cdc` and `unload`
    Pause {
        /// The table, as SOURCE.TABLE or as a name that only one source has
        table: String,
    },
    /// Let the bookmark advance again
    Resume {
        /// The table, as SOURCE.TABLE or as a name that only one source has
        table: String,
    },
    /// Count everything up to these cursor values as loaded, as a Glue job's bookmark does
    Set {
        #[command(flatten)]
        target: Target,
        /// One for each column of the cursor, or for the first few; for files, a name
        #[arg(required = true, allow_negative_numbers = true)]
        values: Vec<String>,
    },
    /// Put the bookmark back to where an earlier run left it
    Rewind {
        #[command(flatten)]
        target: Target,
        /// The run's number, from `tidemark runs`
        run: u64,
    },
    /// Make the next run read every row again
    Reset {
        #[command(flatten)]
        target: Target,
        /// Replace the curated table with those rows. Rows that the source no longer has are deleted; `rollback` undoes that
        #[arg(long)]
        reload: bool,
    },
    /// Recover lost, damaged or restored state from the lake's manifests
    Rebuild {
        /// The table, as SOURCE.TABLE or as a name that only one source has
        table: String,
    },
}

#[derive(Subcommand)]
pub enum BatchCommand {
    /// Publish a blocked or skipped batch as it is
    Release {
        /// The table, as SOURCE.TABLE or as a name that only one source has
        table: String,
        /// The number of the batch, as `runs` shows it
        batch: u64,
    },
    /// Leave a batch's rows out of the curated table. They stay in the raw zone
    Skip {
        /// The table, as SOURCE.TABLE or as a name that only one source has
        table: String,
        /// The number of the batch, as `runs` shows it
        batch: u64,
    },
}

#[derive(Subcommand)]
pub enum DeadLetterCommand {
    /// List the dead letters with their tables and objects, and leave them in their queues
    List {
        /// The most messages to take from each queue
        #[arg(long, default_value_t = 100)]
        limit: usize,
    },
    /// Send the dead letters to their functions again. Scheduler events and unreadable messages are dropped
    Redrive {
        /// The most messages to take from each queue
        #[arg(long, default_value_t = 1000)]
        limit: usize,
    },
}

#[derive(Subcommand)]
pub enum LogCommand {
    /// Drop the replication slot and the publication that Tidemark created for a source
    Drop {
        /// The name of the source in the definition
        source: String,
        /// Go ahead even though tables follow the log. Their next run then reconciles them
        #[arg(long, short)]
        yes: bool,
    },
}

#[derive(Subcommand)]
pub enum QuarantineCommand {
    /// List each file that is rejected or has bad rows, with the line and the reason
    List {
        #[command(flatten)]
        tables: Tables,
        /// How many to show for each table
        #[arg(long, default_value_t = 100)]
        limit: usize,
    },
    /// Read files that are in quarantine again, and wait
    Retry {
        /// The table, as SOURCE.TABLE or as a name that only one source has
        table: String,
        /// Their names, as `list` gives them [default: all]
        #[arg(value_name = "FILE")]
        files: Vec<String>,
    },
}
