import asyncio

from tcn_service.limits import MOST_WAITING_TURNS
from tcn_service.problems import Overloaded
from tcn_service.streams.turns import Turns


def test_one_streams_queue_is_bounded_and_in_order_and_spares_other_streams():
    async def scenario():
        turns, served = Turns(), []

        async def take(key, number):
            async with turns.take([key]):
                await asyncio.sleep(0)
                served.append((key, number))

        for _ in range(2):  # a queue that has emptied takes as many again
            served.clear()
            takers = [take("busy", number) for number in range(MOST_WAITING_TURNS + 4)]
            outcomes = await asyncio.gather(*takers, take("other", 0), return_exceptions=True)
            assert [type(one) for one in outcomes[-4:]] == [Overloaded] * 3 + [type(None)]
            busy = [number for key, number in served if key == "busy"]
            assert busy == list(range(MOST_WAITING_TURNS + 1))

    asyncio.run(scenario())
