//! The keys of a source, and the strategies that its kind allows.

use super::document::{Lined, SourceEntry, SshEntry, TableEntry};
use super::file::{File, line, value};
use super::values::parse_size;
use super::{Auth, Bastion, Connection, Engine, Location, SyncStrategy};
use crate::policy::{Databases, allows_union};
use crate::{Error, Result};

impl File<'_> {
    pub(super) fn connection(&self, name: &str, entry: &Lined<SourceEntry>) -> Result<Connection> {
        let source = &entry.value;
        let has_no_table = source.tables.is_none() && source.include.is_none();
        self.refuse(Some(entry.line), has_no_table, "the source has no tables", "Add `include` or `tables`.")?;
        let connection = match (&source.url, &source.files, &source.stream) {
            (Some(url), None, None) => {
                Connection::new(name, &url.value, self.folder()).map_err(|error| self.at(url.line, error))?
            }
            (None, Some(files), None) => {
                let location =
                    Location::parse(&files.value, self.folder()).map_err(|error| self.at(files.line, error))?;
                Connection::to(name, Engine::Files(location), self.folder())
            }
            (None, None, Some(stream)) => Connection::to(name, Engine::Stream(stream.value.clone()), self.folder()),
            _ => {
                let error = Error::invalid("a source needs exactly one of the keys `url`, `files` and `stream`");
                return Err(self.at(entry.line, error.remedy("Give the one that says where its rows come from.")));
            }
        };
        let engine = &connection.engine;
        let auth = value(&source.auth).unwrap_or_default();
        for (key, line, is_misplaced, owner) in [
            ("auth", line(&source.auth), engine.url().is_none(), "a database server"),
            ("unload_role", line(&source.unload_role), !matches!(engine, Engine::Redshift(_)), "Redshift"),
            ("on_doubt", line(&source.on_doubt), !engine.is_database(), "a database"),
            ("include", line(&source.include), !engine.is_database(), "a database"),
            ("exclude", line(&source.exclude), !engine.is_database(), "a database"),
            ("hold_log", line(&source.hold_log), !matches!(engine, Engine::Postgres(_)), "PostgreSQL"),
            ("slot", line(&source.slot), !matches!(engine, Engine::Postgres(_)), "PostgreSQL"),
            ("ssh", line(&source.ssh), engine.url().is_none(), "a database server"),
        ] {
            self.refuse(line, is_misplaced, &format!("`{key}` is only for {owner}"), "Remove it.")?;
        }
        let bastion = self.parse(source.ssh.as_ref(), |ssh| self.bastion(ssh, source.secret.is_some()))?;
        let has_key_in_secret = bastion.as_ref().is_some_and(|bastion| bastion.key_file.is_none());
        self.clash("secret", line(&source.secret), auth == Auth::Iam && !has_key_in_secret, "auth: iam")?;
        let is_nameless = auth == Auth::Iam && connection.user().is_none() && !matches!(engine, Engine::Redshift(_));
        self.refuse(line(&source.auth), is_nameless, "`auth: iam` needs a user", "Put one in the URL.")?;
        let hold_log = self.parse(source.hold_log.as_ref(), |text| parse_size(text))?.unwrap_or(connection.hold_log);
        self.limit(
            source,
            Connection {
                secret: value(&source.secret),
                mask_secret: value(&source.mask_secret),
                unload_role: value(&source.unload_role),
                auth,
                hold_log,
                slot: self.parse(source.slot.as_ref(), |name| parse_slot(name))?,
                bastion,
                ..connection
            },
        )
    }

    fn bastion(&self, ssh: &SshEntry, has_secret: bool) -> Result<Bastion> {
        let lacks = |key: &str, remedy: &str| Error::invalid(format!("`ssh` has no `{key}`")).remedy(remedy);
        let host = value(&ssh.host).ok_or_else(|| lacks("host", "Name the bastion."))?;
        if host.contains('@') || host.matches(':').count() == 1 {
            return Err(
                Error::invalid("`host` holds more than a host").remedy("Give `user` and `port` as keys of their own.")
            );
        }
        let user = value(&ssh.user).ok_or_else(|| lacks("user", "Name the account on the bastion."))?;
        let remedy =
            "Give the bastion's public key, as `ssh-keyscan -t ed25519 HOST` prints it, or its SHA256 fingerprint.";
        let host_key = value(&ssh.host_key).ok_or_else(|| lacks("host_key", remedy))?;
        let key_file = value(&ssh.key_file);
        if key_file.is_none() && !has_secret {
            return Err(lacks("key_file", "Name the private key's file, or a `secret` that has it as `ssh_key`."));
        }
        if key_file.as_ref().is_some_and(|path| path.starts_with('~')) {
            return Err(Error::invalid("`key_file` starts with ~").remedy("Write ${HOME} in its place."));
        }
        let key_file = key_file.map(|path| self.folder().join(path));
        Ok(Bastion { host, port: value(&ssh.port).unwrap_or(22), user, key_file, host_key })
    }

    pub(super) fn check_strategy(&self, entry: &TableEntry, strategy: SyncStrategy, engine: &Engine) -> Result<()> {
        let (is_offered, owners) = match strategy.traits().databases {
            Databases::Postgres => (matches!(engine, Engine::Postgres(_)), "PostgreSQL has"),
            Databases::PostgresAndMysql => {
                (matches!(engine, Engine::Postgres(_) | Engine::Mysql(_)), "PostgreSQL and MySQL have")
            }
            Databases::Redshift => (matches!(engine, Engine::Redshift(_)), "Redshift has"),
            Databases::Any => (true, ""),
        };
        let cause = format!("only {owners} `{}`", strategy.name());
        self.refuse(line(&entry.strategy), !is_offered, &cause, "Use `cursor` or `hash`.")?;

        let own_schedule = line(&entry.schedule).filter(|_| strategy.reads_log());
        let cause = "the log is read for all of a source's tables at once";
        self.refuse(own_schedule, true, cause, "Give the source the `schedule`.")?;
        let is_unloaded = strategy.traits().is_written_by_source;
        for (key, line, is_refused) in [
            ("query", line(&entry.query), strategy.tracks_writes()),
            ("union", line(&entry.union), !allows_union(strategy)),
            ("overlap", line(&entry.overlap), is_unloaded),
            ("soft_delete", line(&entry.soft_delete), is_unloaded),
            ("operation", line(&entry.operation), is_unloaded),
        ] {
            self.clash(key, line, is_refused, &format!("strategy: {}", strategy.name()))?;
        }
        Ok(())
    }
}

/// The name needs no quotes, and cannot be that of another program's slot, which Tidemark would consume.
fn parse_slot(name: &str) -> Result<String> {
    let is_plain = name.bytes().all(|it| it.is_ascii_lowercase() || it.is_ascii_digit() || it == b'_');
    if is_plain && name.starts_with("tidemark_") && name.len() <= 63 {
        return Ok(name.to_owned());
    }
    Err(Error::invalid("`slot` is not a name for Tidemark's slot")
        .remedy("Start it with `tidemark_`, and use up to 63 small letters, digits and underscores."))
}
