"""What the budget reads from a compiled program, and when it fails."""

import pytest

from benchmarks.gpu_budget import CARD_NAMES, LIMITS, report
from benchmarks.hlo import Module

TEXT = """
%add_rows (a: s32[1000], b: s32[10,1], c: s32[10]) -> s32[1000] {
  %a = s32[1000]{0} parameter(0)
  %b = s32[10,1]{1,0} parameter(1)
  %c = s32[10]{0} parameter(2)
  ROOT %scatter = s32[1000]{0} scatter(%a, %b, %c), to_apply=%add
}

%pair (x: s32[]) -> (f64[5], pred[3]) {
  %x = s32[] parameter(0)
  ROOT %tuple = (f64[5]{0}, pred[3]{0}) tuple(%x, %x)
}

%twice (state: s32[1000]) -> s32[1000] {
  %state = s32[1000]{0} parameter(0)
  ROOT %copy = s32[1000]{0} copy(%state)
}

%goes_on (state: s32[1000]) -> pred[] {
  %state = s32[1000]{0} parameter(0)
  ROOT %compare = pred[] fusion(%state), kind=kLoop, calls=%pair
}

%step (state: s32[1000]) -> s32[1000] {
  %state = s32[1000]{0} parameter(0)
  %added = s32[1000]{0} fusion(%state, %state, %state), kind=kInput, calls=%add_rows
  %fixed = s32[1000]{0} while(%added), condition=%goes_on, body=%twice, \
backend_config={"known_trip_count":{"n":"2"}}
  ROOT %inner = s32[1000]{0} while(%fixed), condition=%goes_on, body=%twice
}

ENTRY %main (input: s32[]) -> s32[1000] {
  %constant = s32[] constant(0)
  %zeros = (f64[5]{0}, pred[3]{0}) fusion(%constant), kind=kLoop, calls=%pair
  %room = s32[1000]{0} custom-call(), custom_call_target="AllocateBuffer"
  ROOT %steps = s32[1000]{0} while(%room), condition=%goes_on, body=%step
}
"""


def test_kernels_bytes_and_loops_are_read_from_a_program():
    module = Module(TEXT)
    (fill,), (steps,) = module.kernels("main"), module.loops("main")
    assert module.is_fill(fill) and module.written(fill) == 43
    assert [module.written(kernel) for kernel in module.trip(steps)] == [1, 40, 4000, 4000]
    assert [loop.name for loop in module.all_loops("main")] == ["steps", "inner"]


@pytest.mark.parametrize("job", LIMITS)
@pytest.mark.parametrize("card", CARD_NAMES)
def test_each_count_fails_just_above_its_ceiling(job, card):
    ceilings = [limit.ceiling(card) for limit in LIMITS[job].values()]
    assert report(job, card, ceilings)[1]
    for place, ceiling in enumerate(ceilings):
        lines, passes = report(
            job, card, [*ceilings[:place], ceiling * 1.01, *ceilings[place + 1 :]]
        )
        assert not passes and lines[1 + place].endswith("FAILS")
