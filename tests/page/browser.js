// Opens the pages that `crates/reflow-cli/tests/cli/page.rs` wrote, and reads them as a user would.

import assert from "node:assert/strict";
import { join } from "node:path";
import { after, test } from "node:test";
import { pathToFileURL } from "node:url";
import { chromium } from "playwright-core";

/** @import { Locator, Page } from "playwright-core" */

const { REFLOW_TEST_CHROMIUM: executablePath, REFLOW_TEST_PAGES: folder } = process.env;
assert(executablePath && folder, "run these tests through scripts/test-services");
const PATIENCE = 120_000;
const browser = await chromium.launch({ executablePath, args: ["--host-resolver-rules=MAP * ~NOTFOUND"], timeout: PATIENCE });
after(() => browser.close());

/**
 * Tests a page at both widths. Any script error, blocked content or request fails the test.
 * @param {string} title
 * @param {string} file
 * @param {(page: Page) => Promise<void>} use
 */
export function scenario(title, file, use) {
  for (const width of [1280, 400]) {
    test(`${title}, at ${width} px`, async () => {
      const page = await browser.newPage({ viewport: { width, height: 720 } });
      const url = pathToFileURL(join(folder ?? "", `${file}.html`)).href;
      /** @type {string[]} */
      const faults = [];
      page.setDefaultTimeout(PATIENCE);
      page.on("pageerror", (error) => faults.push(String(error)));
      page.on("console", (message) => faults.push(message.text()));
      page.on("request", (request) => request.url() === url || faults.push(request.url()));
      try {
        await page.goto(url);
        assert.deepEqual(faults, []);
        await use(page);
        assert.deepEqual(faults, []);
        assert(await page.evaluate(() => document.documentElement.scrollWidth <= innerWidth), "it scrolls sideways");
      } finally {
        await page.close();
      }
    });
  }
}

/** @type {(page: Page, selector: string) => Promise<string>} */
export const text = async (page, selector) => (await page.locator(selector).allTextContents()).join("\n");

/** @param {Page} page */
export const names = (page) => page.locator("#rows .name").allTextContents();

/** @type {(page: Page, name: string) => Locator} */
export const row = (page, name) => page.getByRole("treeitem").filter({ has: page.getByText(name, { exact: true }) });

/** @type {(page: Page, ...keys: string[]) => Promise<void>} */
export async function press(page, ...keys) {
  for (const key of keys) await page.keyboard.press(key);
}

/** @type {(page: Page, query: string) => Promise<void>} */
export const search = (page, query) => page.getByRole("searchbox").fill(query);

/** @type {(page: Page, query: string) => Promise<void>} */
export async function goTo(page, query) {
  await search(page, query);
  await press(page, "Enter", "Escape");
}

/**
 * Whether it is on the screen, with no part cut off by what is around it.
 * @param {Locator} locator
 * @returns {Promise<boolean>}
 */
export const isInSight = (locator) =>
  locator.evaluate(
    (target) =>
      new Promise((resolve) => new IntersectionObserver(([seen]) => resolve(seen.intersectionRatio > 0.97)).observe(target)),
  );

/**
 * The selected step's name, having checked that its row is in sight and that the panel shows it.
 * @param {Page} page
 */
export async function selected(page) {
  const name = await text(page, "[aria-selected=true] .name");
  assert(name, "no row is selected");
  assert(await isInSight(page.locator("[aria-selected=true]")), `${name} is out of sight`);
  assert.equal(await text(page, "#panel h2"), name);
  return name;
}

/**
 * The id of what has the focus, having checked that a ring shows it.
 * @param {Page} page
 */
export async function focused(page) {
  const ringed = page.locator(":focus:not(#tree), #tree:focus [aria-selected=true]");
  assert.equal(await ringed.evaluate((target) => getComputedStyle(target).outlineStyle), "solid");
  return page.evaluate(() => document.activeElement?.id);
}

/**
 * The lowest contrast between a text and its background, as WCAG measures it.
 * @param {Page} page
 */
export const lowestContrast = (page) =>
  page.locator(".badge, .name, .number, #facts, #cause > *, dt, h3").evaluateAll((texts) => {
    const context = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
    const canvas = /** @type {OffscreenCanvasRenderingContext2D} */ (context);
    /** @param {string[]} layers */
    const luminance = (layers) => {
      for (const colour of layers) Object.assign(canvas, { fillStyle: colour }).fillRect(0, 0, 1, 1);
      const [red, green, blue] = Array.from(canvas.getImageData(0, 0, 1, 1).data, (byte) =>
        byte <= 10 ? byte / 255 / 12.92 : ((byte / 255 + 0.055) / 1.055) ** 2.4,
      );
      return 0.2126 * red + 0.7152 * green + 0.0722 * blue + 0.05;
    };
    const ratios = texts.map((target) => {
      const layers = [];
      for (let /** @type {Element | null} */ at = target; at; at = at.parentElement) layers.unshift(getComputedStyle(at).backgroundColor);
      const ratio = luminance(layers) / luminance([getComputedStyle(target).color]);
      return Math.max(ratio, 1 / ratio);
    });
    return Math.min(...ratios);
  });
