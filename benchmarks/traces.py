"""Where one run's time goes, from a trace of JAX's profiler."""

import itertools
import tempfile
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from benchmarks.measure import time_once

N_LARGEST = 5
NO_PROGRAM = "(no program)"


class Span(NamedTuple):
    """A kernel or a copy, with times in milliseconds."""

    start: float
    end: float
    program: str
    name: str


def span_of(event, stats):
    program = stats.get("hlo_module", NO_PROGRAM)
    return Span(event.start_ns / 1e6, event.end_ns / 1e6, program, event.name)


def gpu_spans(profile):
    """A GPU's plane has a line for each stream. Its other lines are counters or summaries."""
    planes = [plane for plane in profile.planes if plane.name.startswith("/device:GPU:")]
    streams = [line for plane in planes for line in plane.lines if line.name.startswith("Stream #")]
    return [span_of(event, dict(event.stats)) for line in streams for event in line.events]


def cpu_spans(profile):
    """A CPU's operations lie among the other events of the host's threads."""
    spans = []
    for line in profile.find_plane_with_name("/host:CPU").lines:
        events = ((event, dict(event.stats)) for event in line.events)
        spans += innermost(span_of(event, stats) for event, stats in events if "hlo_op" in stats)
    return spans


def innermost(spans):
    """Without loops and branches, whose time is that of the operations inside them."""
    spans = sorted(spans, key=lambda span: (span.start, -span.end))
    pairs = itertools.pairwise(spans)
    return [span for span, following in pairs if following.start >= span.end] + spans[-1:]


def busy_time(spans):
    """Streams and threads overlap, so this can be less than the sum."""
    total, reached = 0, float("-inf")
    for span in sorted(spans):
        total += max(0, span.end - max(span.start, reached))
        reached = max(reached, span.end)
    return total


def largest(heading, spans, label):
    times, counts = Counter(), Counter(map(label, spans))
    for span in spans:
        times[label(span)] += span.end - span.start
    yield f"{'ms':>10}{'launches':>10}  {heading}"
    for name, time in times.most_common(N_LARGEST):
        yield f"{time:10.2f}{counts[name]:10,}  {name[:76]}"


def describe(spans, wall_ms):
    if not spans:
        return ["the profiler saw nothing on the device (on a GPU it needs CUPTI)"]
    n_kernels = sum(not span.name.startswith(("Memcpy", "Memset")) for span in spans)
    n_downloads = sum(span.name.startswith("MemcpyD2H") for span in spans)
    downloads = f", {n_downloads:,} copies to the host" if n_downloads else ""
    return [
        f"traced run: {wall_ms:.1f} ms, device busy {busy_time(spans):.1f} ms, "
        f"{n_kernels:,} kernel launches{downloads}",
        *largest("program", spans, lambda span: span.program),
        *largest("kernel", spans, lambda span: f"{span.program}: {span.name}"),
    ]


def trace(work, device):
    """Lines of text on one more run, which the profiler makes slower than a timed one."""
    import jax

    options = jax.profiler.ProfileOptions()
    options.python_tracer_level = 0  # It would slow every Python call.
    options.enable_hlo_proto = False
    options.host_tracer_level = 3  # From JAX 0.12, lower ones leave a CPU's operations out.
    with tempfile.TemporaryDirectory() as folder:
        with jax.profiler.trace(folder, profiler_options=options):
            wall = time_once(work)[0]
        (path,) = Path(folder).rglob("*.xplane.pb")
        profile = jax.profiler.ProfileData.from_file(str(path))
    return describe(gpu_spans(profile) if device == "gpu" else cpu_spans(profile), 1000 * wall)
