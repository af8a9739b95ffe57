import assert from 'node:assert/strict';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';
import { pathToFileURL } from 'node:url';
import { becomes, factsBecome, NESTED, OTHERS, pixelsOf, siteOf, visit } from './visit.js';

const REGION = '</script><img src=x onerror="window.hacked=1">';
const verdictOf = (page) => page.getByRole('heading', { level: 1 });
const card = (page, name) => page.getByRole('region', { name });

async function assertIsOfNested(page) {
  await becomes(
    verdictOf(page),
    new RegExp(`Rank 2 .* before (the MPI_Allreduce at )?${siteOf('view/nested.c', 'MPI_Allreduce')}`),
  );
  await page.getByRole('cell', { name: REGION, exact: true }).waitFor();
  await page.getByRole('img', { name: '1,024 to 2,047 B: 200 messages, 200 KiB' }).waitFor();
  const widths = (rank) =>
    page
      .getByRole('img', { name: `Rank ${rank}: compute` })
      .evaluate((bar) => ['compute', 'wait'].map((part) => bar.querySelector(`.${part}`).offsetWidth));
  const [[computes, waits], [lateComputes, lateWaits]] = [await widths(0), await widths(2)];
  assert(lateComputes > computes && waits > lateWaits);

  await page.getByLabel('Heat map;').focus();
  for (const key of ['ArrowDown', 'ArrowDown', 'ArrowDown', 'ArrowDown']) await page.keyboard.press(key);
  await becomes(page.locator('.reading'), 'From rank 3 to rank 0: 50.1 KiB in 51 transfers');
  await page.keyboard.press('ArrowRight');
  await becomes(page.locator('.reading'), 'From rank 3 to rank 1: nothing');
}

test('the summary names the late rank, and its finding leads to that call', async (t) => {
  const page = await visit(t, { page: 'summary', name: NESTED });
  await assertIsOfNested(page);
  await page.getByRole('link', { name: /straggler/ }).click();
  await factsBecome(page, { Rank: '2', Call: 'MPI_Allreduce' });
});

test('the call tree opens on the costly paths, and tells a helper’s callers apart', async (t) => {
  const page = await visit(t, { page: 'summary', name: 'solver' });
  await page.getByText(/^computing in stiff_sources \(solver\.c:\d+\)$/).waitFor();
  const tree = card(page, 'Call tree');
  const names = () => tree.locator('tbody td:first-child').allInnerTexts();
  assert.deepEqual(await names(), ['main', 'chemistry', 'sum_over_ranks', 'MPI_Allreduce', 'transport']);
  const cells = await tree.getByRole('row').filter({ hasText: 'chemistry' }).getByRole('cell').allInnerTexts();
  // Rank 0 waits 10 ms in each of 70 steps, and both ranks make the call.
  assert(
    cells.slice(2, 5).every((cell) => /ms$/.test(cell) && Math.abs(parseFloat(cell) - 700) < 70),
    cells.join(),
  );
  assert.equal(cells[5], '140');
  await tree.getByRole('button', { name: 'Calls of chemistry' }).click();
  await tree.getByRole('button', { name: 'Calls of transport' }).click();
  assert.deepEqual(await names(), ['main', 'chemistry', 'transport', 'sum_over_ranks']);
});

test('the pictures do not wait for the findings, unless the job did not finish', async (t) => {
  const page = await visit(t);
  await page.route('**/api/findings?*', () => {});
  const open = (name) =>
    page.evaluate((hash) => (location.hash = hash), `${new URLSearchParams({ page: 'summary', name })}`);
  await open(NESTED);
  await page.getByLabel('Heat map').waitFor();
  await page.getByText('Reading the findings…').waitFor();
  await open('deadlock');
  await becomes(page.locator('.app > .notice'), 'Reading the findings…');
});

test('report --html is the same summary, and asks for nothing else', async (t) => {
  const page = await visit(t, {}, { url: pathToFileURL(process.env.SUMMARY_FILE), offline: true });
  await assertIsOfNested(page);
  assert.deepEqual(await page.evaluate(() => performance.getEntriesByType('resource').length), 0);
});

test('LAMMPS has a heat map for each layer, and UCX’s ranges on its histogram', async (t) => {
  const page = await visit(t, { page: 'summary', name: 'melt' });
  await page.locator('.verdict:not(.pending)').waitFor();
  const cells = card(page, 'MPI: rank to rank').getByLabel('Heat map');
  await cells.hover({ position: { x: 200, y: 50 } });
  // Open MPI's own count of this example is 30,074,996 bytes.
  await becomes(card(page, 'MPI: rank to rank'), /From rank 0 to rank 1: 28.7 MiB in 1,056 transfers/);
  const opacities = (canvas) =>
    [...canvas.getContext('2d').getImageData(0, 0, 2, 2).data].filter((_, at) => at % 4 === 3);
  for (const layer of ['MPI', 'UCX']) {
    assert.deepEqual(
      await card(page, `${layer}: rank to rank`).locator('canvas').evaluate(opacities),
      [0, 255, 255, 0],
    );
  }
  const histogram = card(page, 'UCX: messages by size');
  const range = await histogram.locator('.range.eager-short rect').boundingBox();
  const [small, large] = await Promise.all(
    ['4 to 7 B', '16,384 to'].map((name) => histogram.getByRole('img', { name }).boundingBox()),
  );
  assert(range.x < small.x && small.x + small.width < range.x + range.width && range.x + range.width < large.x);
  await becomes(histogram.getByRole('listitem').first(), /^eager-short from 0 B/);
});

test('a deadlock is the verdict, and leads to the calls that never returned', async (t) => {
  const page = await visit(t, { page: 'summary', name: 'deadlock' });
  await becomes(verdictOf(page), /Ranks wait for each other/);
  await page.getByRole('link', { name: /error\s*deadlock/ }).click();
  await factsBecome(page, { State: 'unfinished' });
  const stuck = new Set();
  for (const [, nodes] = /(\d+) nodes/.exec(await page.locator('.highlight').innerText()); stuck.size < nodes;) {
    await page.getByRole('link', { name: 'Next', exact: true }).click();
    const Id = new URLSearchParams(page.url()).get('node');
    await factsBecome(page, { Id, State: 'unfinished' });
    stuck.add(`${Id} ${await page.locator('.facts code').innerText()}`);
  }
  const sites = ['MPI_Recv(', 'MPI_Barrier(', 'MPI_Wait('].map((call) => siteOf('survival/deadlock.c', call));
  assert.deepEqual(new Set([...stuck].map((it) => it.split(' ')[1])), new Set(sites));
  assert((await pixelsOf(page, 'mark')) > 0);
});

test('puts and gets have their sizes', async (t) => {
  const page = await visit(t, { page: 'summary', name: 'one-sided' }, OTHERS);
  for (const name of ['16 to 31 B: 1 transfer, 16 B', '4,096 to 8,191 B: 3 transfers, 12.0 KiB'])
    await card(page, 'MPI: puts, gets and atomics by size').getByRole('img', { name }).waitFor();
  await card(page, 'MPI: messages by size').getByRole('img', { name: '512 to 1,023 B: 1 message' }).waitFor();
});

test('a running job’s summary follows it to its end', async (t) => {
  const page = await visit(t, { page: 'summary', name: 'live' }, OTHERS);
  const create = (name) => writeFileSync(join(process.env.LIVE_JOB_DIR, name), '');
  await becomes(page.locator('main'), /Calls\s+1\s/i);
  create('go');
  await becomes(page.locator('main'), /Calls\s+8\s/i);
  create('stop');
  await becomes(page.locator('main'), /Calls\s+9\s/i);
});
