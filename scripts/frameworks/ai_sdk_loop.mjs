// A Vercel AI SDK tool loop, streamed over the Responses API, against the URL that is given.
import { createOpenAI } from "@ai-sdk/openai";
import { stepCountIs, streamText, tool } from "ai";
import { z } from "zod";

const asked = [];
const weather = tool({
  description: "Get the weather in a city.",
  inputSchema: z.object({ city: z.string() }),
  execute: ({ city }) => {
    asked.push(city);
    return `21 degrees in ${city}`;
  },
});
const answer = await streamText({
  model: createOpenAI({ baseURL: process.argv[2], apiKey: "unused" })("any"),
  prompt: "What is the weather in Paris?",
  tools: { weather },
  temperature: 0,
  stopWhen: stepCountIs(4),
}).text;
console.log("AI SDK:", asked, answer);
process.exit(asked.join() === "Paris" && answer.includes("21") ? 0 : 1);
