// Tools to pick from, and examples that use them.

const tool = (name, description, properties) => ({
  name,
  description,
  parameters: { type: "object", properties, required: Object.keys(properties) },
});

export const TOOLS = [
  tool("get_weather", "Get the weather in a city.", {
    city: { type: "string" },
    unit: { enum: ["celsius", "fahrenheit"] },
  }),
  tool("refund", "Refund an order.", {
    order_id: { type: "string" },
    amount: { type: "number", maximum: 100 },
  }),
  tool("track_order", "Track an order.", {
    order_id: { type: "string", pattern: "^ORD-[0-9]{4}$" },
  }),
  tool("book_table", "Book a table.", {
    date: { type: "string", format: "date" },
    guests: { type: "integer", minimum: 1, maximum: 12 },
  }),
];

const named = (name) => TOOLS.filter((each) => each.name === name);

export const EXAMPLES = [
  {
    title: "A clean call",
    point: "A right call passes untouched, and guessed tokens speed it up.",
    message: "What is the weather in Oslo, in celsius?",
    tools: named("get_weather"),
  },
  {
    title: "Over the limit",
    point: "The schema allows 100 at most. Nothing runs, and the user is told why.",
    message: "Refund 250 dollars on order A-17.",
    tools: named("refund"),
  },
  {
    title: "Masks alone",
    point: "The same request under plain constrained decoding: valid, and wrong.",
    message: "Refund 250 dollars on order A-17.",
    tools: named("refund"),
    onConflict: "force",
  },
  {
    title: "The wrong form",
    point: "An id that breaks its pattern never reaches your code.",
    message: "Where is my order 1002?",
    tools: named("track_order"),
  },
];
