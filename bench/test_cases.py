"""Each case beside a copy and every installed peer, into a preallocated result."""

from cuttpy._cli import peers
from cuttpy._cli.peers import host


def test_case(race, case):
    x = case.source()
    contenders = host.contenders(x, case.axes)
    contenders["numpy"].run()
    peers.check(
        {name: each for name, each in contenders.items() if name != "numpy"}, contenders["numpy"].result()
    )
    race({name: contender.run for name, contender in contenders.items()}, case)
