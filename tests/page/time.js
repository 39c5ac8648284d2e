// Prints how long a page takes to open in Chromium: `node time.js PAGE.html`.

import { pathToFileURL } from "node:url";
import { chromium } from "playwright-core";

// The second frame starts once the first is painted.
const painted = () => new Promise((resolve) => requestAnimationFrame(() => requestAnimationFrame(resolve)));

const browser = await chromium.launch({ executablePath: process.env.REFLOW_TEST_CHROMIUM });
const times = [];
for (let round = 0; round < 5; round++) {
  const page = await browser.newPage();
  await page.goto(pathToFileURL(process.argv[2]).href);
  await page.getByRole("treeitem").first().waitFor();
  times.push(Math.round(Number(await page.evaluate(painted))));
  await page.close();
}
await browser.close();
console.log(`${times.toSorted((one, other) => one - other).join(", ")} ms from navigation to the first rows`);
