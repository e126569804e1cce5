// A streamed tool loop through the gateway. Usage: agent.mjs BASE_URL new|whole QUESTION...

import OpenAI from "openai";

const [baseURL, sends, ...questions] = process.argv.slice(2);
const client = new OpenAI({ baseURL, apiKey: "none" });
const system = { role: "system", content: "Be brief." };
const parameters = {
  type: "object",
  properties: { city: { type: "string" } },
  required: ["city"],
  additionalProperties: false,
};
const tools = [{ type: "function", function: { name: "weather", strict: true, parameters } }];

const history = [];
for (const question of questions) {
  let fresh = [{ role: "user", content: question }];
  while (fresh.length) {
    history.push(...fresh);
    const messages = [system, ...(sends === "whole" ? history : fresh)];
    const reply = await client.chat.completions.stream({ model: "m", messages, tools }).finalMessage();
    history.push(reply);
    fresh = (reply.tool_calls ?? []).map((call) => ({
      role: "tool",
      tool_call_id: call.id,
      content: `Sunny in ${call.function.parsed_arguments.city}`,
    }));
  }
  console.log(history.at(-1).content);
}
