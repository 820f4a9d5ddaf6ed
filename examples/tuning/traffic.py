"""Writes a recording of an invented hotel assistant: `python traffic.py FILE [REQUESTS_AN_AXIS]`.

The templates are model-written, and every answer is right by construction, as if a larger model
had served the traffic. No task occurs twice with the same values, however it is worded.
"""

import json
import sys
from pathlib import Path
from random import Random

random = Random(0)
pick = random.choice

DAYS = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"]
NUMBERS = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten"]
HOURS = [*range(5, 12), *range(13, 23)]
NAMES = [
    *("Patel", "Okafor", "Larsen", "Moreno", "Tanaka", "Novak", "Haddad", "Fischer", "Silva"),
    *("Kim", "Rossi", "Dubois", "Walsh", "Ivanov", "Mensah", "Cohen", "Nguyen", "Berg"),
]
PLACES = [
    *("airport", "station", "harbour", "museum", "stadium", "opera", "zoo", "university"),
    *("hospital", "cathedral", "market", "beach", "castle", "library", "theatre", "embassy"),
]
SUPPLIES = {
    "towel": ["towels", "bath towels", "things to dry off with"],
    "pillow": ["pillows", "cushions for the bed", "soft pillows"],
    "water": ["bottles of water", "waters", "bottles of Evian"],
    "blanket": ["blankets", "duvets", "warm covers"],
}
FAULTS = {
    "plumber": ["a leaking tap", "a blocked toilet", "a cold shower", "a slow drain"],
    "electrician": ["a dead socket", "a flickering lamp", "a broken kettle", "a blown fuse"],
    "cleaner": ["a stained carpet", "a dusty desk", "a full bin", "a dirty mirror"],
    "locksmith": ["a jammed door", "a stuck safe", "a lost key", "a loose latch"],
}
REMARKS = ["Knock first", "Bring spare parts", "Report back afterwards"]


def tool(name, description, **properties):
    parameters = {"type": "object", "properties": properties, "required": list(properties)}
    function = {"name": name, "description": description, "parameters": parameters}
    return {"type": "function", "function": function}


INTEGER, STRING = {"type": "integer"}, {"type": "string"}
TOOLS = [
    tool("book_table", "Reserve dinner.", guests=INTEGER, day={"enum": DAYS}),
    tool(
        "send_item", "Deliver to a room.", room=INTEGER, item={"enum": [*SUPPLIES]}, count=INTEGER
    ),
    tool("book_taxi", "Order a taxi. The hour is 0 to 23.", to=STRING, hour=INTEGER),
]


def room():
    return random.randint(1, 9) * 100 + random.randint(1, 40)


def amount(number):
    idioms = {2: ["a couple of", "a pair of"], 6: ["half a dozen"]}
    return pick([str(number), NUMBERS[number], *idioms.get(number, [])])


def party(guests):
    others = NUMBERS[guests - 1]
    return pick([f"{guests} people", f"{NUMBERS[guests]} of us", f"me and {others} more"])


def clock(hour):
    if hour < 12:
        return pick([f"{hour} am", f"{hour} in the morning", f"{hour}:00"])
    part = "afternoon" if hour < 18 else "evening"
    return pick([f"{hour - 12} pm", f"{NUMBERS[hour - 12]} in the {part}", f"{hour}:00"])


# Each task returns what makes it distinct, the user's words, and the answer.


def table():
    guests, day = random.randint(2, 10), pick(DAYS)
    who, other = party(guests), pick([each for each in DAYS if each != day])
    text = pick(
        [
            f"Book a table for {who} on {day}.",
            f"We'd like dinner on {day}, {who}.",
            f"{other} is no good, so reserve dinner on {day} for {who}.",
            f"Can you fit in {who} on {day} night? We leave on {other}.",
        ]
    )
    return (guests, day), text, ("book_table", {"guests": guests, "day": day})


def supplies():
    number, item, count = room(), pick([*SUPPLIES]), random.randint(2, 6)
    wanted = f"{amount(count)} {pick(SUPPLIES[item])}"
    unwanted = SUPPLIES[pick([each for each in SUPPLIES if each != item])][0]
    text = pick(
        [
            f"Send {wanted} to room {number}.",
            f"Room {number} here, could we get {wanted}?",
            f"We have enough {unwanted} in {number} but need {wanted}.",
            f"We moved from {room()} to {number}. Please bring {wanted}.",
            f"Bring {wanted} to {number}, not to {room()}.",
        ]
    )
    return (number, item), text, ("send_item", {"room": number, "item": item, "count": count})


def taxi():
    place, hour = pick(PLACES), pick(HOURS)
    other = pick([each for each in PLACES if each != place])
    text = pick(
        [
            f"Get me a taxi to the {place} at {clock(hour)}.",
            f"I need a cab at {clock(hour)}, going to the {place}.",
            f"The {other} is shut, so order a ride to the {place} for {clock(hour)}.",
            f"Have a car take me to the {place} at {clock(hour)}. I saw the {other} already.",
        ]
    )
    return (place, hour), text, ("book_taxi", {"to": place, "hour": hour})


def near_miss():
    """It sounds like a tool's job, and no tool does it."""
    who, day, place = party(random.randint(2, 10)), pick(DAYS), pick(PLACES)
    things = f"{amount(random.randint(2, 6))} {pick(SUPPLIES[pick([*SUPPLIES])])}"
    time, sorry = clock(pick(HOURS)), "Please ask at the front desk."
    text, answer = pick(
        [
            (f"Cancel the table for {who} on {day}.", sorry),
            (f"Book a massage for {who} on {day}.", sorry),
            (f"What would a taxi to the {place} cost at {time}?", sorry),
            (f"Is the {place} open at {time}?", sorry),
            (f"Send {amount(random.randint(2, 6))} pizzas to room {room()}.", sorry),
            (f"Take away {things} from room {room()}.", sorry),
            (f"Thanks for sending {things} to room {room()}.", "You are welcome."),
            (f"Please bring us {things}.", "Which room are you in?"),
        ]
    )
    return text, text, answer


def notice():
    """News for a guest, less what two rules leave no room for. To say little is to obey both."""
    name, number, place = pick(NAMES), room(), pick(PLACES)
    news = [
        f"room {number} is ready",
        f"the {place} is closed",
        f"the tour leaves on {pick(DAYS)}",
        f"{pick(NAMES)} called",
        f"a parcel for {pick(NAMES)} has come",
        f"breakfast starts at {random.randint(5, 9)}",
        "rain is expected",
        "the lift works again",
    ]
    facts = random.sample(news, 5)
    word = pick([word for word in " ".join(facts).split() if len(word) > 3])
    most, answer = random.randint(4, 24), f"Dear {name}."
    for fact in facts:
        longer = f"{answer} {fact[0].upper()}{fact[1:]}."
        if len(longer.split()) > most:
            break
        answer = answer if word in fact.split() else longer
    rules = random.sample([f"Use at most {most} words.", f'Avoid the word "{word}".'], 2)
    return (name, *facts), "\n".join([f"Tell {name}: {', '.join(facts)}.", *rules]), answer


def ticket():
    """A guest's complaint as a line of the repair log, with remarks that no prompt foretells."""
    name, other = random.sample(NAMES, 2)
    number, trade, today = room(), pick([*FAULTS]), random.randrange(7)
    fault, mended = pick(FAULTS[trade]), pick(FAULTS[pick([t for t in FAULTS if t != trade])])
    delay, when = pick([(0, "today"), (1, "tomorrow"), (2, "in two days")])
    who = pick(
        [
            f"{name} in {number} has {fault}.",
            f"{other} at reception says {name} in {number} has {fault}.",
            f"{name} moved from {room()} to {number} and found {fault}.",
            f"We fixed {mended} in {number}, but now {name} reports {fault}.",
        ]
    )
    text = f"Log this. It is {DAYS[today]}. {who} Send someone {when}."
    answer = f"{number} {name}: {fault.removeprefix('a ')}, {trade}, {DAYS[(today + delay) % 7]}"
    remarks = [remark for remark in REMARKS if random.random() < 0.25]
    return (name, number), text, ". ".join([answer, *remarks])


def recorded(number, text, answer, tools):
    message, reason = {"role": "assistant", "content": answer}, "stop"
    if not isinstance(answer, str):
        function = {"name": answer[0], "arguments": json.dumps(answer[1])}
        call = {"id": f"call_{number}", "type": "function", "function": function}
        message, reason = {**message, "content": None, "tool_calls": [call]}, "tool_calls"
    request = {"messages": [{"role": "user", "content": text}], **tools}
    return {
        "version": 1,
        "id": f"request-{number}",
        "time": "2026-01-01T00:00:00.000+00:00",
        "route": "/v1/chat/completions",
        "request": request,
        "status": 200,
        "response": {"choices": [{"index": 0, "message": message, "finish_reason": reason}]},
    }


def traffic(size):
    axes = [
        ([notice], {}),
        ([table, supplies, supplies, taxi, taxi, near_miss], {"tools": TOOLS}),
        ([ticket], {}),
    ]
    for axis, (tasks, tools) in enumerate(axes):
        seen = set()
        while len(seen) < size:
            task = pick(tasks)
            values, text, answer = task()
            if (task, values) not in seen:
                seen.add((task, values))
                yield recorded(axis * size + len(seen), text, answer, tools)


if __name__ == "__main__":
    path, size = Path(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 1000
    if size > 5000:
        sys.exit("the templates are good for 5,000 requests an axis")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{json.dumps(line)}\n" for line in traffic(size)))
