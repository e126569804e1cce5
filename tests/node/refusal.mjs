// Prints what the client makes of a refusal. Usage: refusal.mjs BASE_URL REQUEST

import OpenAI from "openai";

const [baseURL, request] = process.argv.slice(2);
const client = new OpenAI({ baseURL, apiKey: "none" });
const error = await client.chat.completions.create(JSON.parse(request)).catch((error) => error);
console.log(JSON.stringify({ status: error.status, code: error.code, message: error.message }));
