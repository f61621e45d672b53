// A Monday morning with the dashboard, in which each figure is compared with the API's.

import assert from "node:assert/strict";
import { readFile } from "node:fs/promises";
import type { Locator, Page } from "playwright-core";
import { signedIn, token, url } from "./session.ts";

type Row = Record<string, string | number>;

const MODEL_COLUMNS = [
  "cost_usd",
  "requests",
  "uncached_input_tokens",
  "cache_read_tokens",
  "cache_write_tokens",
  "output_tokens",
  "reasoning_tokens",
  "total_tokens",
];

async function api<Answer = { data: Row[]; totals: Row }>(path: string): Promise<Answer> {
  const answer = await fetch(url + path, { headers: { authorization: `Bearer ${token}` } });
  assert.equal(answer.status, 200, path);
  return (await answer.json()) as Answer;
}

function lately(query: string) {
  const start = new Date(Date.now() - 29 * 86_400_000).toISOString().slice(0, 10);
  return api(`/v1/usage?starting_at=${start}&${query}`);
}

function figures(within: Locator): Promise<string[]> {
  return within.locator("data").evaluateAll((all) => all.map((data) => (data as HTMLDataElement).value));
}

async function headline(page: Page, label: string): Promise<string> {
  const stat = page.locator(".stats > div", { has: page.locator("dt").getByText(label, { exact: true }) });
  return (await figures(stat))[0];
}

async function assertOverviewEqualsApi(page: Page, filter: string) {
  const { data, totals } = await lately(`group_by=model&${filter}`);
  assert.equal(await headline(page, "Cost"), totals.cost_usd);
  assert.equal(await headline(page, "Tokens"), String(totals.total_tokens));
  assert.equal(await headline(page, "Requests"), String(totals.requests));
  const rows = page.getByRole("region", { name: "Models" }).locator("tbody tr");
  assert.equal(await rows.count(), data.length);
  for (const row of data) {
    const expected = MODEL_COLUMNS.map((column) => String(row[column]));
    assert.deepEqual(await figures(rows.filter({ hasText: String(row.model) })), expected);
  }
}

async function readTheChartByKeyboard(page: Page) {
  await page.getByRole("img", { name: "Cost per day" }).press("ArrowLeft");
  assert.match(await page.locator(".tooltip").innerText(), /\$20\.00.*claude-haiku-4-5\s*\$5\.00/s);
}

async function filter(page: Page) {
  const menu = page.locator("details", { has: page.getByLabel("Person", { exact: true }) });
  await menu.locator("summary").click();
  await menu.getByRole("link", { name: "other@example.com" }).waitFor();
  await page.keyboard.type("DEV");
  await page.keyboard.press("Enter");
  await page.waitForURL("/?user=dev%40example.com");
  await assertOverviewEqualsApi(page, "user=dev@example.com");
  await page.getByRole("region", { name: "Projects" }).getByRole("link", { name: "acme/shop" }).click();
  await page.waitForURL(/user=dev.*project=example/);
  await assertOverviewEqualsApi(page, "user=dev@example.com&project=example.com/acme/shop");
}

async function download(page: Page) {
  const started = page.waitForEvent("download");
  await page.getByRole("region", { name: "Models" }).getByRole("link", { name: "CSV" }).click();
  const lines = (await readFile(await (await started).path(), "utf8")).trim().split(/\r?\n/);
  const [names, ...rows] = lines.map((line) => line.split(","));
  assert.deepEqual(
    rows.map((row) => row[names.indexOf("cost_usd")]),
    [await headline(page, "Cost")],
  );
}

async function drillDown(page: Page) {
  await page.getByRole("link", { name: "ses_shop" }).click();
  await page.waitForURL(/sessions\/ses_shop/);
  const session = await api<{ cost_usd: string; timeline: Row[] }>("/v1/sessions/ses_shop");
  assert.equal(await headline(page, "Cost"), session.cost_usd);
  assert.equal(await page.locator(".chart [data-title]").count(), session.timeline.length);
  assert.deepEqual(await figures(page.getByRole("region", { name: "Tools" })), ["3", "0"]);
}

async function savePrice(page: Page, output: string, costAfterwards: string) {
  await page.locator("#price").getByLabel("Output").fill(output);
  await page.locator("#price button").click();
  await page.waitForURL(/#saved/);
  const deadline = Date.now() + 90_000;
  while ((await lately("")).totals.cost_usd !== costAfterwards) {
    assert.ok(Date.now() < deadline, "the usage was never priced again");
    await page.waitForTimeout(50);
  }
}

async function priceTheUnpricedModel(page: Page) {
  await page.goto("/");
  await page.getByRole("link", { name: "1 unpriced request" }).click();
  await page.getByRole("link", { name: "Set a price" }).click();
  for (const label of ["Input", "Cache read", "Cache write, 5 min", "Cache write, 1 h"]) {
    await page.locator("#price").getByLabel(label).fill("1");
  }
  await savePrice(page, "7", "30");
  await page.getByRole("link", { name: "Edit" }).click();
  await page.waitForURL(/edit=price/);
  await savePrice(page, "2.5", "25.5");
  await page.goto("/");
  assert.equal(await headline(page, "Cost"), "25.5");
  assert.equal(await page.getByText("unpriced").count(), 0);
}

await signedIn(async (page) => {
  await assertOverviewEqualsApi(page, "");
  await readTheChartByKeyboard(page);
  await filter(page);
  await download(page);
  await drillDown(page);
  await priceTheUnpricedModel(page);
});
