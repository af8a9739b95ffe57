import assert from 'node:assert/strict';
import { test } from 'node:test';
import { pathToFileURL } from 'node:url';
import { becomes, factsBecome, laneRanks, NESTED, OTHERS, placeOf, visit } from './visit.js';

const STALL = { page: 'time', name: 'stall' };
const selection = (page) => page.getByRole('region', { name: 'Selection' });

/** Where the heat map's brightest cell is, as shares of its width and height. */
function brightest(page) {
  return page.getByRole('img', { name: 'Heat map of ranks' }).evaluate((canvas) => {
    const { width, height } = canvas;
    const { data } = canvas.getContext('2d').getImageData(0, 0, width, height);
    let best = 0;
    for (let at = 0; at < width * height; at++) if (data[4 * at + 1] > data[4 * best + 1]) best = at;
    return [(best % width) / width, Math.floor(best / width) / height].map((share) => share.toFixed(2));
  });
}

async function drag(page, [left, top], [right, bottom]) {
  const { x, y, width, height } = await page.locator('.time-chart canvas').boundingBox();
  await page.mouse.move(x + left * width, y + top * height);
  await page.mouse.down();
  await page.mouse.move(x + right * width, y + bottom * height, { steps: 3 });
  await page.mouse.up();
}

test('one stall in 5,000 steps shows without zooming, on the rank that caused it', async (t) => {
  const page = await visit(t, STALL, OTHERS);
  await becomes(page.locator('.peak'), /^step 4,100: 21\.0 ms$/);
  const { y, height } = await page.locator('.time-foot').boundingBox();
  assert(y + height < page.viewportSize().height);
  await page.getByLabel('Colour').selectOption('delay');
  await becomes(() => brightest(page), ['0.82', '0.50']);
  await page.getByLabel('By steps').uncheck();
  await becomes(page.locator('.ticks.columns'), /2\.5\d* s/);
});

test('a drag zooms down to calls and messages, and the selection opens in the graph and in Perfetto', async (t) => {
  const page = await visit(t, STALL, OTHERS);
  await drag(page, [0.81, 0.3], [0.83, 0.7]);
  await becomes(selection(page), /of ranks 1-2[^]*Delay caused by rank 2: \d+\.\d ms/);
  await page.getByLabel('By steps').uncheck();
  await page.getByRole('button', { name: 'Zoom in' }).click();
  await page.getByRole('img', { name: 'Calls and messages' }).waitFor();
  const download = page.waitForEvent('download');
  const asked = page.waitForRequest(/api\/perfetto\?.*ranks=1-2&from=4\./);
  await selection(page).getByRole('button', { name: 'Download' }).click();
  await Promise.all([download, asked]);

  await page.getByRole('link', { name: 'Open in the graph' }).click();
  await becomes(() => laneRanks(page), [1, 2]);
  await page.goBack();
  await page.getByRole('button', { name: 'Whole job' }).click();
  await becomes(selection(page), /of ranks 0-3/);
  assert.equal(placeOf(page).from, undefined);
});

test('a waiting call is read with its line and its cause', async (t) => {
  const page = await visit(t, { page: 'time', name: NESTED, axis: 'time' });
  const canvas = page.getByRole('img', { name: 'Calls and messages' });
  const { width } = await canvas.boundingBox();
  const texts = [];
  for (let share = 0.05; share < 1; share += 0.025) {
    await canvas.hover({ position: { x: share * width, y: 10 } });
    texts.push(await page.locator('.time-foot p').first().innerText());
  }
  assert.match(texts.join('\n'), /^Rank 0: MPI_Allreduce at nested\.c:\d+ takes .* waits \d+\.\d ms for rank 2$/m);
});

test('the summary has the steps, the gains and the latency curve, and its file the overview too', async (t) => {
  for (const url of [process.env.VIEWER_URL, pathToFileURL(process.env.SUMMARY_FILE)]) {
    const page = await visit(t, { page: 'summary', name: NESTED }, { url });
    await becomes(page.getByRole('region', { name: 'Steps' }), /5 steps at nested\.c/);
    await becomes(page.getByRole('region', { name: 'Gains' }), /Rank 2 on time at MPI_Allreduce/);
    await page.getByRole('img', { name: 'Latency curve' }).waitFor();
    assert.equal(await page.locator('.time-chart').count(), Number(url !== process.env.VIEWER_URL));
  }
});

test('LAMMPS opens on its main loop, whose rebuild is optional and whose steps open alone', async (t) => {
  const page = await visit(t, { page: 'graph', name: 'melt' });
  await page.getByRole('button', { name: 'Main loop × 250' }).first().waitFor();
  await becomes(page.getByRole('region', { name: 'Loops' }).getByRole('link').first(), 'Main loop × 250');
  await page.getByRole('link', { name: 'Loop × 2', exact: true }).nth(1).click();
  await factsBecome(page, { 'Runs in': '238 of 250 iterations', Iterations: '476' });
  await page.getByRole('link', { name: 'Main loop × 250' }).click();
  const hits = async (iteration) => {
    await page.getByText(`Iteration ${iteration} alone`).waitFor();
    const { labels } = await (await graph).json();
    return labels.some((it) => it.call === 'MPI_Sendrecv');
  };
  let graph = page.waitForResponse(/api\/graph/);
  await page.getByLabel('Iteration').fill('19');
  await page.getByRole('button', { name: 'Open alone' }).click();
  assert(await hits(19));
  graph = page.waitForResponse(/api\/graph/);
  await page.getByRole('link', { name: 'Next' }).click();
  assert(!(await hits(20)));
  await page.getByRole('link', { name: 'Whole graph' }).click();
  await factsBecome(page, { type: 'START', Count: '250' });
});

test('a broadcast whose root rotates names each root, and how often', async (t) => {
  const page = await visit(t, { page: 'graph', name: 'exchanges', search: 'MPI_Bcast', by: 'call' }, OTHERS);
  await page.getByLabel('Search', { exact: true }).press('Enter');
  await factsBecome(page, { Call: 'MPI_Bcast', Root: 'rank 0', Runs: '2' });
  assert.doesNotMatch(await page.getByRole('region', { name: 'Node details' }).innerText(), /earlier run/);
});

test('the directories of one job’s nodes are one job', async (t) => {
  const page = await visit(t, { page: 'overview' }, OTHERS);
  await becomes(page.getByRole('row').filter({ hasText: 'nodes/' }), /nodes\/0 and 1 more\s+trace\s+2\b/);
});
