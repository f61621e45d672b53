// Opens each page named in the arguments, and checks it with axe-core.

import assert from "node:assert/strict";
import axe from "axe-core";
import { signedIn } from "./session.ts";

const LOOKS = [
  { colorScheme: "light", width: 1360 },
  { colorScheme: "dark", width: 375 },
] as const;

await signedIn(async (page) => {
  const findings: string[] = [];
  for (const path of process.argv.slice(2)) {
    assert.equal((await page.goto(path))?.status(), 200, path);
    await page.evaluate(axe.source);
    for (const { colorScheme, width } of LOOKS) {
      await page.emulateMedia({ colorScheme });
      await page.setViewportSize({ width, height: 900 });
      const where = `${path} (${colorScheme}, ${width} px)`;
      const { violations } = await page.evaluate<axe.AxeResults>("axe.run({ resultTypes: ['violations'] })");
      for (const { id, impact, nodes } of violations) {
        if (impact === "serious" || impact === "critical")
          findings.push(`${where}: ${id} at ${nodes[0].html}`);
      }
      if (await page.evaluate(() => document.documentElement.scrollWidth > innerWidth)) {
        findings.push(`${where}: scrolls sideways`);
      }
    }
  }
  assert.deepEqual(findings, []);
});
