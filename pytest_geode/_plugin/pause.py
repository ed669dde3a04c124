"""The silent item that follows every audit.

pytest wants to know the next test before it runs one, to decide which fixtures to tear down. But
what follows an audit depends on its score. So each audit is followed by this item, which has the
same parent and so keeps the fixtures alive.
"""

import pytest


class Pause(pytest.Item):
    def runtest(self) -> None:
        raise AssertionError("a pause has a protocol of its own")

    def reportinfo(self) -> tuple[str, int, str]:
        return str(self.path), 0, self.name

    def release(self, nextitem: pytest.Item | None) -> None:
        """Tear down the fixtures that `nextitem` does not share. Only a failure is reported."""
        if nextitem is not None and nextitem.parent is self.parent:
            return
        hook = self.ihook
        pytest.CallInfo.from_call(lambda: hook.pytest_runtest_setup(item=self), "setup")
        call = pytest.CallInfo.from_call(
            lambda: hook.pytest_runtest_teardown(item=self, nextitem=nextitem),
            "teardown",
            reraise=(KeyboardInterrupt, pytest.exit.Exception),
        )
        if call.excinfo:
            report = pytest.TestReport.from_item_and_call(self, call)
            hook.pytest_runtest_logreport(report=report)


def pause_beside(item: pytest.Item) -> Pause:
    assert item.parent is not None
    return Pause.from_parent(item.parent, name="fixtures of the audits")
