// Usage: client-push.ts URL TOKEN. Pushes a request and reads it back, through types that `npm run generate`
// makes from the OpenAPI document.

import { randomUUID } from "node:crypto";
import createClient from "openapi-fetch";
import type { paths } from "./generated/api.ts";

const [baseUrl, token] = process.argv.slice(2);
const client = createClient<paths>({ baseUrl, headers: { Authorization: `Bearer ${token}` } });
const now = new Date().toISOString();

const pushed = await client.POST("/v1/batches", {
  body: {
    device: { id: randomUUID() },
    sessions: [{ id: "ses_1", harness: "opencode", started_at: now }],
    requests: [
      {
        id: "request-1",
        session_id: "ses_1",
        at: now,
        provider: "anthropic",
        model: "claude-sonnet-4-5",
        tokens: { uncached_input: 12, cache_read: 30000, cache_write_5m: 900, output: 410 },
      },
    ],
  },
});
const usage = await client.GET("/v1/usage", {
  params: { query: { group_by: ["model", "user"], harness: ["opencode", "claude"], bucket_width: "1d" } },
});
const sessions = await client.GET("/v1/sessions", { params: { query: { sort: "-cost_usd" } } });
const budget = await client.POST("/v1/budgets", { body: { name: "all", period: "1mo", limit_usd: "10" } });
const refused = await client.GET("/v1/usage", { params: { query: { timezone: "Mars/Olympus" } } });

/** These routes can also answer in CSV, which is a string. */
function json<Answer>(answer: Answer | string | undefined): Answer {
  if (answer === undefined || typeof answer === "string") throw new Error(`not JSON: ${answer}`);
  return answer;
}

console.log(
  JSON.stringify({
    accepted: json(pushed.data).accepted,
    model: json(usage.data).data[0].model,
    cost: json(usage.data).totals.cost_usd,
    sessions: json(sessions.data).data.map((session) => session.id),
    spent: json(budget.data).spent_usd,
    refusal: refused.error?.status,
  }),
);
