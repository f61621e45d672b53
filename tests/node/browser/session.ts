// A signed-in Chromium that fails its test on any console error or request to another server.

import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { delimiter, join } from "node:path";
import { chromium, type Page } from "playwright-core";

export const url = process.env.TOLLBOOK_URL ?? "";
export const token = process.env.TOLLBOOK_TOKEN ?? "";

const QUIET = [
  "--disable-gpu",
  "--disable-quic",
  "--no-first-run",
  "--disable-background-networking",
  "--disable-component-update",
  "--disable-sync",
];

function findChromium(): string {
  const onPath = (process.env.PATH ?? "").split(delimiter).map((folder) => join(folder, "chromium"));
  return (
    process.env.CHROMIUM ?? onPath.find(existsSync) ?? assert.fail("put chromium on PATH, or set CHROMIUM")
  );
}

export async function signedIn(test: (page: Page) => Promise<void>): Promise<void> {
  const browser = await chromium.launch({ executablePath: findChromium(), args: QUIET });
  try {
    const page = await browser.newPage({ baseURL: url, viewport: { width: 1360, height: 900 } });
    page.setDefaultTimeout(90_000);
    const trouble: string[] = [];
    page.on("pageerror", (error) => trouble.push(`${page.url()}: ${error}`));
    page.on("console", (message) => {
      if (message.type() === "error") trouble.push(`${page.url()}: ${message.text()}`);
    });
    page.on("request", (request) => {
      if (!request.url().startsWith(`${url}/`)) trouble.push(`a request to ${request.url()}`);
    });
    await page.goto("/");
    await page.getByLabel("Token").fill(token);
    await page.getByRole("button", { name: "Sign in" }).click();
    await page.waitForURL(`${url}/`);
    await test(page);
    assert.deepEqual(trouble, []);
  } finally {
    await browser.close();
  }
}
