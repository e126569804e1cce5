// Uses the types that openapi-typescript generates, with no cast.

import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import createClient from "openapi-fetch";
import type { paths } from "./turnlog.js";

const api = createClient<paths>({ baseUrl: process.env.TURNLOG_URL });
const path = { session_id: `会话 ${randomUUID()}?` };
const params = { path };

const created = await api.POST("/v1/sessions", {
  body: { id: path.session_id, metadata: { principal_name: "alice" } },
});
assert.equal(created.data?.version, 0);

const messages = [
  { role: "user", content: "U1" },
  { role: "assistant", content: "A1" },
];
const appended = await api.POST("/v1/sessions/{session_id}/events", {
  params: { path, header: { "Idempotency-Key": "first" } },
  body: { messages },
});
assert.equal(appended.data?.version, 2);

const question = { role: "user", content: "U2" };
const prompt = await api.POST("/v1/sessions/{session_id}/prompt", {
  params,
  body: { events: [{ message: question }], token_budget: 500 },
});
assert.deepEqual(prompt.data?.messages, [...messages, question]);

const compacted = await api.POST("/v1/sessions/{session_id}/compactions", {
  params,
  body: { keep: { turns: 1 } },
});
assert.equal(compacted.data?.outcome, "compacted");

const append = (expected_version: number) =>
  api.POST("/v1/sessions/{session_id}/events", {
    params,
    body: { messages: [{ role: "assistant", content: "A2" }], expected_version },
  });
const { error } = await append(1);
assert.equal(error?.code, "version_conflict");
assert.ok(error.version);
assert.equal((await append(error.version)).data?.version, 5);

const view = await api.GET("/v1/sessions/{session_id}/view", {
  params: { path, query: { role: ["user", "assistant"], last: 2 } },
});
console.log(view.data?.events.map((event) => event.message?.content).join(" "));

// The types also refuse what the service refuses.
// @ts-expect-error
const mistyped = await api.POST("/v1/sessions", { body: { ttl_seconds: "60" } });
assert.equal(mistyped.error?.code, "invalid_request");
