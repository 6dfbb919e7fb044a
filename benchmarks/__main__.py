"""Time jaxcart beside its peers, each in its own process. Peers that are not installed are skipped.

"cold" runs from the start of the process to the first result, with imports and compilation but
without making the table. "warm" is the median of the later runs, "cores" their CPU time over wall
time, and "peak" the process's host memory, the table included.
"""

import argparse
import json
import subprocess
import sys
import time
from pathlib import Path

from benchmarks.jobs import JOBS
from benchmarks.processes import environment_of, is_installed
from benchmarks.tables import PUBLIC_TARGETS


def run_contender(job_name, name, rows, device_data, options):
    environment = environment_of(name, options.device) | {
        "BENCHMARK_TABLES": options.tables or "",
        "JAX_ENABLE_COMPILATION_CACHE": "false",
    }
    request = json.dumps([job_name, name, rows, device_data, time.time()])
    command = [sys.executable, "-m", "benchmarks.measure", request]
    output = subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True).stdout
    return json.loads(output.splitlines()[-1])


def run_job(job_name, device_data, options):
    job = JOBS[job_name]
    rows = options.rows or job.rows_on(options.device)
    data = "device" if device_data else "host"
    print(f"\n{job_name}. {job.title}; {rows:,} rows, {options.device.upper()}, {data} data")
    heading = f"{'cold s':>8}{'warm s':>10}{'x ours':>8}{'cores':>7}{'peak MB':>9}"
    print(f"{'':30}{heading}{job.quality:>10}")
    ours = None
    for name in job.contenders:
        package = name.split()[0]
        if options.only and not name.startswith(("jaxcart", *options.only)):
            continue
        if not is_installed(package):
            print(f"{name:30}not installed")
            continue
        found = run_contender(job_name, name, rows, device_data, options)
        ours = ours or found["warm"]
        if options.output:
            with options.output.open("a") as file:
                run = {"job": job_name, "rows": rows, "device": options.device, "data": data}
                print(json.dumps(run | {"name": name} | found), file=file)
        print(
            f"{name:30}{found['cold']:8.2f}{found['warm']:10.4f}{found['warm'] / ours:8.1f}"
            f"{found['cores']:7.1f}{found['peak'] / 1e6:9.0f}{found['quality']:10.4g}",
            flush=True,
        )


def main():
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument(
        "jobs", nargs="*", metavar="job", help=f"all, targets, or any of: {', '.join(JOBS)}"
    )
    parser.add_argument("--rows", type=int, help="instead of each job's own size")
    parser.add_argument("--device", choices=["cpu", "gpu"], default="cpu")
    parser.add_argument("--device-data", action="store_true", help="start from arrays on the GPU")
    parser.add_argument("--only", action="append", metavar="PEER", help="leave the other peers out")
    parser.add_argument("--tables", metavar="FOLDER", help="has adult, bank and diamonds.csv")
    parser.add_argument("--output", type=Path, help="append the figures, for benchmarks.report")
    options = parser.parse_args()
    groups = {
        "all": list(JOBS),
        "targets": [name for name, job in JOBS.items() if job.target_on(options.device) > 1],
    }
    names = [name for given in options.jobs for name in groups.get(given, [given])]
    names = names or ["tune", "tune-sklearn"]
    if unknown := set(names) - set(JOBS):
        parser.error(f"unknown jobs {sorted(unknown)}; choose from {list(JOBS)}")
    for name in names:
        if name.rpartition("-")[2] in PUBLIC_TARGETS and not options.tables:
            print(f"\n{name} is skipped: it needs --tables")
            continue
        run_job(name, options.device_data, options)
        if options.device_data and JOBS[name].host_data_target:
            run_job(name, False, options)


if __name__ == "__main__":
    main()
