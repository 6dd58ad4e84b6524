"""`make exam`. Words on the command line keep only the parts, or the cases, whose names hold one of them."""

import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path

from dsparity.runner.launcher import open_launcher
from dsparity.schemas.settings import Settings
from trials.exam import bugs, faults
from trials.exam.examiner import open_examiner
from trials.exam.marks import ATOL, RTOL, Mark


def main(words: list[str]) -> int:
    def wanted(*names: str) -> bool:
        return not words or any(word in name for word in words for name in names)

    scores: dict[str, list[Mark]] = {}
    with open_launcher(Settings(device="cpu")) as launcher, tempfile.TemporaryDirectory() as folder:
        for part, table in (("shipped bugs", bugs.SHIPPED), ("standing defects", bugs.STANDING)):
            scores[part] = _show(bugs.examine(bug, launcher) for bug in table if wanted(part, bug.about))
        with open_examiner(launcher, Path(folder, "DeepSpeed")) as examiner:
            chosen = [one for one in faults.PLANTED if wanted("planted faults", one.fault[0])]
            controls = sorted({one.scenario for one in chosen})
            scores["planted faults"] = _show(map(examiner.examine, chosen))
            # A scenario that fails with no fault on would make its catches worthless.
            alarms = [scenario for scenario in controls if not examiner.is_quiet(scenario)]
            for about, size in examiner.sensitivities() if wanted("sensitivity") else ():
                print(f"smallest error detected, {about}: {size:g}" if size else f"nothing detected in {about}")

    print()
    for part, marks in scores.items():
        print(f"{part}: {sum(mark.caught for mark in marks)} of {len(marks)}")
    print(f"false alarms with no fault planted: {len(alarms)} of {len(controls)}", *alarms)
    everything = [mark for marks in scores.values() for mark in marks]
    by_loss = [mark.by_loss for mark in everything if mark.by_loss is not None]
    print(f"a loss check at rtol {RTOL}, atol {ATOL} catches {sum(by_loss)} of the {len(by_loss)} wrong-number cases")
    return int(bool(alarms) or not all(mark.caught for mark in everything))


def _show(marks: Iterable[Mark]) -> list[Mark]:
    shown = []
    for mark in marks:
        print(f"{'caught' if mark.caught else 'MISSED'}  {mark.about:36}{mark.said}", flush=True)
        shown.append(mark)
    return shown


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
