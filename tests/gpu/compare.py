"""Compares OUT/report.json with the design of job.py, and with what torch.profiler saw."""

import json
import sys
from pathlib import Path

out = Path(sys.argv[1])
report = json.loads((out / "report.json").read_text())
profiles = [json.loads((out / f"profile.{rank}.json").read_text()) for rank in range(2)]
lines = Path(__file__).with_name("job.py").read_text().splitlines()
failures = []


def check(what, found, expected, tolerance=0):
    agrees = abs(found - expected) <= tolerance if tolerance else found == expected
    print(f"{'ok' if agrees else 'FAILED':6} {what}: {found}, expected {expected}")
    if not agrees:
        failures.append(what)


def site_totals(comment):
    site = f"job.py:{next(number for number, line in enumerate(lines, 1) if line.endswith('# ' + comment))}"
    rows = [row for row in report["sites"] if row["site"] == site and row["bytes"]]
    return sum(row["calls"] for row in rows), sum(row["bytes"] for row in rows)


check("ranks, whole, undecoded", (report["ranks"], report["complete"], report["undecoded_calls"]), (2, True, 0))
check("all_reduce", site_totals("all_reduce"), (20, 20 << 24))
check("all_gather", site_totals("all_gather"), (10, 10 << 21))
check("send and recv", (site_totals("send"), site_totals("recv")), ((3, 12000), (3, 12000)))
check("messages", report["messages"]["nccl"]["matched"], 3)

calls = sum(row["calls"] for row in report["functions"] if row["name"].startswith("ncclAllReduce"))
check("allreduce calls, DDP's included", calls, sum(it["calls"].count("nccl:all_reduce") for it in profiles))
for collective, kernel in [("allreduce", "AllReduce"), ("allgather", "AllGather")]:
    rows = [row for row in report["collectives"] if row["collective"] == collective]
    times = [nanos for it in profiles for name, nanos in it["kernels"] if kernel in name]
    check(f"{collective} timing", {row["timing"] for row in rows}, {"device"})
    check(f"{collective} kernels", 2 * sum(row["count"] for row in rows), len(times))
    # A kernel begins a little before its channels do.
    nanos = sum(2 * row["count"] * (row["time_ns"] or 0) for row in rows)
    check(f"{collective} nanoseconds", nanos, sum(times), 0.05 * sum(times) + 20_000 * len(times))
sys.exit(1 if failures else 0)
