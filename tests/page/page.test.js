// The trace page, used with a real mouse and keyboard.

import assert from "node:assert/strict";
import { focused, goTo, isInSight, lowestContrast, names, press, row, scenario, search, selected, text } from "./browser.js";

/** @import { Page } from "playwright-core" */

const MARKUP = `</script><!--<script><img src=x onerror="document.title='run'">`;
const STAGES = ["support", "gather", "merge", "answer", "import", "verdict"];

/** @param {Page} page */
const panelScroll = (page) => page.locator("#panel").evaluate((panel) => panel.scrollTop);

scenario("a zoom is shown, keeps the trace's times and has a way back", "failed", async (page) => {
  const whole = await text(page, "#ticks span");
  for (const leave of [() => page.click("#zoom-out"), () => press(page, "Escape")]) {
    await goTo(page, "clerk");
    await page.click("#zoom");
    await row(page, "answer").click();
    assert.equal(await selected(page), "answer");
    assert.match(await text(page, "#zoomed"), /Zoomed to clerk/);
    assert(await isInSight(page.locator("#zoom-out")));
    const ticks = await page.locator("#ticks span").allTextContents();
    assert(ticks.length > 0 && !ticks.includes("0") && new Set(ticks).size === ticks.length, String(ticks));
    await leave();
    assert(await page.isHidden("#zoomed"));
    assert.equal(await text(page, "#ticks span"), whole);
  }
});

scenario("a failed run opens on its cause, all readable", "failed", async (page) => {
  assert.equal(await selected(page), "draft_reply");
  assert.match(await text(page, "[aria-selected=true]"), /failed.*attempt 2.*1,200/);
  assert.match(await text(page, "#cause .message"), /^out of ink/);
  assert.equal(await text(page, "#cause .path"), "support/verdict/checkpoint/inspector/review/draft_reply");
  for (const part of ["#cause .message", "#cause .path", "#theme", "[aria-selected=true] .name", "[aria-selected=true] .badge"]) {
    assert(await isInSight(page.locator(part).last()), part);
  }
  assert(await page.locator("#rows .name").evaluateAll((all) => all.every((name) => name.scrollWidth <= name.clientWidth)));
  await search(page, "gather");
  await page.click("#cause");
  assert.deepEqual([await selected(page), await page.inputValue("#search")], ["draft_reply", ""]);
});

scenario("clearing a search keeps the folds, and the picked step in sight", "failed", async (page) => {
  await page.click("#collapse");
  await search(page, "item 7");
  await search(page, "");
  assert.deepEqual([await names(page), await selected(page)], [STAGES, "verdict"]);
  await search(page, "item 7");
  await row(page, "item 72.").click();
  await search(page, "");
  assert.equal(await selected(page), "item 72.");
  await page.focus("#tree");
  await press(page, "Home");
  assert.deepEqual((await names(page)).slice(0, 6), [...STAGES.slice(0, 5), "item 1."]);
});

scenario("a hidden selection moves to a visible row", "failed", async (page) => {
  await page.click("#collapse");
  assert.equal(await selected(page), "verdict");
  await press(page, "ArrowUp");
  assert.equal(await selected(page), "import");
  await search(page, "profile");
  assert.equal(await selected(page), "profile[1]");
  await press(page, "ArrowDown", "ArrowUp");
  assert.equal(await selected(page), "gather");
  await search(page, "zebra");
  assert.deepEqual([await text(page, "#nothing"), await text(page, "#details")], ["No step matches this search.", ""]);
  await press(page, "Enter", "Escape");
  assert.equal(await selected(page), "gather");
});

scenario("a search finds stages, paths, tools and content, and a match opens", "failed", async (page) => {
  await search(page, "GATHER");
  assert.deepEqual(await names(page), ["support", "gather"]);
  await row(page, "gather").locator(".toggle").click();
  assert.deepEqual(await names(page), ["support", "gather", "search[0]", "profile[1]"]);
  for (const path of ["support/verdict/checkpoint", "verdict / checkpoint"]) {
    await search(page, path);
    assert.deepEqual([await text(page, "#found"), await selected(page)], ["1 found", "checkpoint"]);
  }
  await search(page, "tool");
  assert.deepEqual(await text(page, "#rows .row:not(.context) .name"), "model\nlook_up[0]\nmodel#2");
  await search(page, "refund one");
  assert.equal(await selected(page), "model#2");
});

scenario("keys act where the focus is, and the focus shows", "failed", async (page) => {
  assert.equal(await focused(page), "tree");
  for (const [query, key] of [["item 9", "Enter"], ["item 3.", "ArrowDown"]]) {
    await press(page, "/");
    assert.equal(await focused(page), "search");
    await page.keyboard.type(query);
    await press(page, key);
    assert.equal(await focused(page), "tree");
    assert((await selected(page)).startsWith(query));
  }
  await press(page, "Escape", "PageDown");
  assert(Number(/\d+/.exec(await selected(page))) > 8);
  await press(page, "PageUp");
  assert.equal(await selected(page), "item 3.");
  await press(page, "ArrowLeft", "ArrowLeft", "ArrowDown", "ArrowRight");
  assert.equal(await selected(page), "checkpoint");

  await press(page, "End", "Tab");
  assert.equal(await focused(page), "panel");
  await press(page, "Tab", "Tab", "Enter");
  assert.equal(await focused(page), "panel");
  await page.locator("#panel").evaluate((panel) => panel.scrollTo(0, 0));
  await press(page, "ArrowLeft", "ArrowUp", "ArrowDown");
  await page.waitForFunction(() => document.getElementById("panel")?.scrollTop);
  assert.match(await text(page, "[aria-selected=true]"), /draft_reply.*attempt 2/);
});

scenario("a scroll keeps the rows in order, and loses no click", "long", async (page) => {
  /** @param {number} pixels */
  const scroll = (pixels) =>
    page.locator("#tree").evaluate(
      (tree, by) => new Promise((resolve) => (tree.addEventListener("scroll", resolve), tree.scrollBy(0, by))),
      pixels,
    );
  for (const pixels of [1000, -130]) {
    await scroll(pixels);
    const numbers = (await names(page)).map((name) => Number(/\d+/.exec(name)));
    assert(numbers[0] > 1 && numbers.every((number, place) => number === numbers[0] + place), String(numbers));
  }
  await row(page, "step 37.").hover();
  await page.mouse.down();
  await scroll(1);
  await page.mouse.up();
  assert.equal(await selected(page), "step 37.");
});

scenario("an approved run opens on its last tree", "approved", async (page) => {
  assert.equal(await selected(page), "gated");
  assert.match(await text(page, "[aria-selected=true]"), /resumed/);
  assert.match(await text(page, "header"), /gatedsucceeded[^]*run \w{8} · the task/);
  assert.doesNotMatch(await text(page, "#details"), /paused|error/i);
  assert(await page.isHidden("#cause"));
  await press(page, "Home");
  assert.match(await text(page, "#details"), /Waiting/);
  assert.doesNotMatch(await text(page, "h3"), /error/i);
});

scenario("a paused run opens where it waits, which is no error", "paused", async (page) => {
  await selected(page);
  assert.match(await text(page, "#panel .path"), /^gated\/publish/);
  assert.equal(await page.getAttribute("#cause", "data-tone"), "paused");
  assert.doesNotMatch(await text(page, "h3"), /error/i);
});

scenario("each text has its own direction, and overrides are spelt out", "texts", async (page) => {
  for (const part of ["[aria-selected=true] .name", "h2 bdi", "#cause .message", "#cause .path bdi:last-child", ".quote[data-tone=failed] .text"]) {
    // The closing `!` of a right-to-left text stands to the left of its first letter.
    const [first, last] = await page.locator(part).evaluate(({ firstChild }) => {
      const [letters, range] = [/** @type {Text} */ (firstChild), new Range()];
      return [0, letters.length - 1].map((at) => (range.setStart(letters, at), range.setEnd(letters, at + 1), range.getBoundingClientRect().left));
    });
    assert(last < first, part);
  }
  await goTo(page, "invoice");
  assert.equal(await selected(page), "invoice\\u{202e}fdp.exe");
  assert(!(await page.innerText("body")).includes("\u202e"));
});

scenario("the panel starts at the top, with hints first", "failed", async (page) => {
  await page.click(".more");
  assert.equal((await text(page, ".quote[data-tone=failed]")).split("paper").length, 401);
  await page.locator("#panel").evaluate((panel) => panel.scrollTo(0, 300));
  assert.equal(await panelScroll(page), 300);
  await row(page, "review").click();
  assert.equal(await panelScroll(page), 0);
  assert.match(await text(page, "h3"), /^Hints\nError, in a step inside/);
  assert(await isInSight(page.getByText("the customer has waited a day", { exact: true })));
});

scenario("folded failures and tools have labels", "failed", async (page) => {
  await page.click("#collapse");
  assert.equal(await row(page, "verdict").locator(".badge").textContent(), "failed");
  await goTo(page, "refund one");
  assert.equal(await text(page, "[aria-selected=true] .badge"), "tool");
});

scenario("an empty trace says so", "empty", async (page) => {
  await press(page, "ArrowDown", "Enter", "Escape");
  await page.click("#collapse");
  assert(await isInSight(page.getByText("This trace has no steps.", { exact: true })));
});

for (const file of ["failed", "approved", "texts"]) {
  scenario(`text has a contrast of 4.5 in both themes (${file})`, file, async (page) => {
    const backgrounds = new Set();
    for (const key of ["Home", "End", "End", "Home"]) {
      await press(page, key);
      await page.click("#theme");
      const lowest = await lowestContrast(page);
      assert(lowest >= 4.5, String(lowest));
      backgrounds.add(await page.evaluate(() => getComputedStyle(document.body).backgroundColor));
    }
    assert.equal(backgrounds.size, 2);
  });
}

scenario("a step shows its cost, prompt, reply and arguments", "saved", async (page) => {
  assert.equal(await page.title(), "saved · Reflow trace");
  assert.match(await text(page, "#facts"), /4,400 tokens · ≥ \$0\.0055$/);
  assert.match(await text(page, "#details"), /PriceunknownTokens1,000 in, 200 out/);
  await goTo(page, "clerk");
  assert.match(await text(page, "#details"), /With steps inside2,000 tokens, \$0\.0055/);
  await goTo(page, "refund one");
  const details = await text(page, "#details");
  assert.match(details, /Price\$0\.0015Tokens900 in, 100 outRead from cache800/);
  assert.match(details, /PromptsystemBe brief\.userWhy was I "charged" twice\?assistant calls look_up\{[^]*toolcharged twice/);
  assert.match(details, /ReplyassistantWe will refund one charge\.Attributes/);
  await goTo(page, "clerk/look_up[0]");
  assert.match(await text(page, "#details"), /Arguments\{[^]*"order": 9007199254740993[^]*Resultcharged twice/);
});

scenario("bars show what overlapped, and indents what is inside what", "failed", async (page) => {
  await press(page, "Home");
  const boxes = (/** @type {string} */ part) => page.locator(part).evaluateAll((all) => all.map((one) => one.getBoundingClientRect().toJSON()));
  const [[, , first, second, next], indents] = [await boxes(".bar"), (await boxes("#rows .name")).map((box) => box.left)];
  assert(second.left < first.right && first.left < second.right && second.left < next.left);
  assert(indents[0] < indents[1] && indents[1] < indents[2] && indents[1] === indents[4]);
});

scenario("an untimed trace has no times", "untimed", async (page) => {
  assert.deepEqual([await selected(page), await text(page, "#status")], ["answer", "done"]);
  assert.equal(await page.locator(".bar, #ticks span, #zoom:visible").count(), 0);
});

scenario("markup stays text", "texts", async (page) => {
  assert.equal(await page.title(), `${MARKUP} · Reflow trace`);
  assert.equal(await text(page, "h1"), MARKUP + MARKUP);
  assert.equal(await text(page, ".quote[data-tone=hint]"), MARKUP + MARKUP);
  assert((await text(page, "#details")).endsWith(`Prompt[null]Attributes${MARKUP}${MARKUP}id9223372036854775807`));
  assert((await names(page)).includes(MARKUP));
  await goTo(page, "model#2");
  assert((await text(page, "#details")).includes(`Replyassistant${MARKUP}`));
  assert.equal(await page.locator("img").count(), 0);
});

scenario("100,000 steps take a screenful of rows", "long", async (page) => {
  assert.match(await text(page, "#facts"), /100,000 steps/);
  assert((await names(page)).length < 100);
  await press(page, "End");
  assert.equal(await selected(page), "step 99999.");
  await search(page, "step 77777.");
  assert.deepEqual(await names(page), ["long", "step 77777."]);
  await press(page, "Enter", "Escape");
  assert.equal(await selected(page), "step 77777.");
});
