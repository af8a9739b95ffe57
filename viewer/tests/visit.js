// Opens the viewer that tests/e2e/view/pages.rs has started, and reads its pages as a user does.
import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { after } from 'node:test';
import { setTimeout } from 'node:timers/promises';
import { LAPTOP, launch } from './browser.js';

export const NESTED = 'my runs/nested';
export const OTHERS = { url: process.env.OTHER_VIEWER_URL };
const PATIENCE_MS = 30_000;

assert(process.env.VIEWER_URL, 'run these with `scripts/test view::pages`');
const browser = await launch();
after(() => browser.close());

/** The test fails if the page throws, or runs a name as markup. */
export async function visit(test, place = {}, { url = process.env.VIEWER_URL, ...options } = {}) {
  const context = await browser.newContext({ viewport: LAPTOP, serviceWorkers: 'block', ...options });
  context.setDefaultTimeout(PATIENCE_MS);
  const page = await context.newPage();
  const errors = [];
  page.on('pageerror', (error) => errors.push(error));
  test.after(async () => {
    const markup = await page.evaluate(() => [window.hacked, document.images.length]);
    await context.close();
    assert.deepEqual([errors, markup], [[], [undefined, 0]]);
  });
  await page.goto(`${url}#${new URLSearchParams(place)}`);
  return page;
}

export async function visitGraph(test, name, place = {}, options = {}) {
  const page = await visit(test, { page: 'graph', name, ...place }, options);
  await page.getByRole('img', { name: 'Minimap' }).waitFor();
  return page;
}

/** Until `read` gives what is expected: a text that a pattern matches, or an equal value. */
export async function becomes(read, expected) {
  for (const deadline = Date.now() + PATIENCE_MS; ; await setTimeout(25)) {
    const actual = await (typeof read === 'function' ? read() : read.innerText());
    try {
      return (expected instanceof RegExp ? assert.match : assert.deepEqual)(actual, expected);
    } catch (error) {
      if (Date.now() > deadline) throw error;
    }
  }
}

export function placeOf(page) {
  return Object.fromEntries(new URLSearchParams(new URL(page.url()).hash.slice(1)));
}

/** `FILE:LINE` of the first line of a test program that has the text. */
export function siteOf(program, text) {
  const lines = readFileSync(new URL(`../../tests/programs/${program}`, import.meta.url), 'utf8').split('\n');
  return `${program.split('/').pop()}:${lines.findIndex((line) => line.includes(text)) + 1}`;
}

export function details(page, section) {
  const panel = page.getByRole('region', { name: 'Node details' });
  return section === undefined ? panel : panel.getByRole('region', { name: section, exact: true });
}

/** Some of the selected node's facts, by their names. `type` is its heading. */
export function factsBecome(page, expected, section) {
  const read = (panel, names) => {
    const terms = [...panel.querySelectorAll('.facts dt')];
    const fact = (name) =>
      name === 'type' ? panel.querySelector('h2') : terms.find((it) => it.textContent === name)?.nextElementSibling;
    return Object.fromEntries(names.map((name) => [name, fact(name)?.textContent]));
  };
  return becomes(() => details(page, section).evaluate(read, Object.keys(expected)), expected);
}

export async function search(page, field, text) {
  await page.getByLabel('Search by').selectOption({ label: field });
  await page.getByLabel('Search', { exact: true }).fill(text);
  await page.keyboard.press('Enter');
}

export function laneRanks(page) {
  const ranks = (list) => [...new Set([...list.children].map((it) => Number(/\d+/.exec(it.textContent))))];
  return page.getByRole('list', { name: 'Lanes' }).evaluate(ranks);
}

/** How many of the graph's pixels have the colour of a CSS variable. */
export function pixelsOf(page, variable) {
  return page.locator('.scene').evaluate((canvas, name) => {
    const context = canvas.getContext('2d');
    const probe = new OffscreenCanvas(1, 1).getContext('2d');
    probe.fillStyle = getComputedStyle(canvas).getPropertyValue(`--${name}`);
    probe.fillRect(0, 0, 1, 1);
    const [wanted] = new Uint32Array(probe.getImageData(0, 0, 1, 1).data.buffer);
    const pixels = new Uint32Array(context.getImageData(0, 0, canvas.width, canvas.height).data.buffer);
    return pixels.filter((pixel) => pixel === wanted).length;
  }, variable);
}
