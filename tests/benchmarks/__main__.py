import argparse
from pathlib import Path

from benchmarks import databases, files, functions, growth, many_tables, orders

BENCHMARKS = {
    "load": orders.first_load,
    "merge": orders.merge,
    "compaction": orders.compaction,
    "reconcile": orders.reconcile,
    "tenfold": orders.tenfold,
    "shapes": growth.shapes,
    "small-runs": orders.small_runs,
    "many-tables": many_tables.idle_runs,
    "mysql": databases.mysql_load,
    "log": databases.log,
    "csv": files.large_file,
    "small-files": files.small_files,
    "functions": functions.sizes_and_starts,
}

parser = argparse.ArgumentParser("tests/benchmark")
parser.add_argument("binaries", type=Path, help=argparse.SUPPRESS)
parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(BENCHMARKS))
arguments = parser.parse_args()
if unknown := set(arguments.names) - set(BENCHMARKS):
    parser.error(f"there is no benchmark {', '.join(unknown)}")
for name in arguments.names or BENCHMARKS:
    print(f"\n{name}: {BENCHMARKS[name].__doc__}", flush=True)
    BENCHMARKS[name](arguments.binaries.resolve() / "tidemark")
