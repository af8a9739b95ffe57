import assert from 'node:assert/strict';
import { test } from 'node:test';
import { becomes, laneRanks, NESTED, placeOf, visit } from './visit.js';

const traces = (page) => page.getByRole('region', { name: 'Traces and datasets' });
const rowOf = (page, name) =>
  traces(page)
    .getByRole('row')
    .filter({ has: page.getByRole('link', { name, exact: true }) });

test('the table has each trace and dataset, with its ranks, duration, operator and findings', async (t) => {
  const page = await visit(t);
  await becomes(rowOf(page, 'melt'), /trace\s+2\s+[\d.]+ m?s\s+lmp/);
  await becomes(rowOf(page, NESTED), /trace\s+4\s+[\d.]+ m?s\s+nested\s+\d slow/);
  await becomes(rowOf(page, 'deadlock'), /trace\s+3\s.*deadlock\s+1 error\s*hung/s);
  await becomes(rowOf(page, 'retried'), /1 error\s*failed\s*attempt 1 of 2/);
  await becomes(rowOf(page, 'partial'), /incomplete/);
  await becomes(rowOf(page, 'ccu'), /dataset\s+2\s+–\s+allreduce.*1 warning/s);
  await becomes(rowOf(page, 'damaged'), /graph\.msgpack/);
  assert.equal(await traces(page).getByRole('row').count(), 1 + 9);
});

test('jobs are ranked by their loss, filtered, and lead to their summaries', async (t) => {
  const page = await visit(t);
  const rows = page.getByRole('region', { name: 'Jobs' }).locator('tbody tr');
  await becomes(rows.first(), /hung.*deadlock.*3 ranks.*wait/s);
  await page.getByLabel('Outcome').selectOption('failed');
  await becomes(() => rows.count(), 1);
  await rows.getByRole('link').click();
  await becomes(page.locator('.verdict'), /attempt 1 of 2/);
});

test('the row and the summary of the chosen attempt say which it is', async (t) => {
  const page = await visit(t, { name: 'retried', attempt: '2' });
  await becomes(rowOf(page, 'retried'), /^(?!.*failed).*attempt 2 of 2/s);
  await rowOf(page, 'retried').getByRole('link', { name: 'Summary' }).click();
  await becomes(page.locator('.verdict'), /attempt 2 of 2/);
});

test('ranks are ticked by host or one by one, or typed, and the graph follows', async (t) => {
  const page = await visit(t);
  await page.getByRole('link', { name: 'wide' }).click();
  const typed = page.getByLabel('Chosen ranks');
  await becomes(() => typed.inputValue(), '0-7');
  await page.getByRole('button', { name: 'None' }).click();
  await page.getByRole('checkbox', { name: 'host1' }).check();
  await page.getByLabel('Rank 17', { exact: true }).uncheck();
  await becomes(() => placeOf(page).ranks, '16,18-31');

  await typed.fill('three');
  await typed.press('Enter');
  await becomes(page.getByRole('alert'), /“three” is not a list of ranks/);
  await typed.fill(' 2 - 3, 47 ');
  await typed.press('Enter');
  await rowOf(page, 'wide').getByRole('link', { name: 'DAG' }).click();
  await becomes(() => laneRanks(page), [2, 3, 47]);
  await page.goBack();
  await becomes(() => typed.inputValue(), '2-3,47');
});

test('empty and failed states say why', async (t) => {
  const says = async (role, text, ...where) => becomes((await visit(t, ...where)).getByRole(role), text);
  await says('status', /none in the current directory.*commtrace run/s, {}, { url: process.env.EMPTY_VIEWER_URL });
  await says('alert', /token is missing/, {}, { url: process.env.VIEWER_URL.split('?')[0] });
  await says('alert', /Cannot show damaged.*graph\.msgpack/s, { page: 'graph', name: 'damaged' });
  await says('alert', /no trace or dataset of that name/, { page: 'graph', name: '<img src=x>' });
  await says('alert', /'soon' is not a time/, { page: 'graph', name: 'melt', from: 'soon' });
  await says('status', /No rank is chosen/, { page: 'graph', name: 'melt', ranks: '' });

  const page = await visit(t, { name: 'melt', page: 'summary' });
  await page.getByRole('heading', { level: 1 }).waitFor();
  await page.route('**/api/**', (route) => route.abort());
  await page.getByRole('link', { name: 'DAG' }).click();
  await becomes(page.getByRole('alert'), /server does not answer/);
});

test('a bookmark with an old token keeps its view for the new address', async (t) => {
  const place = { page: 'summary', name: NESTED, ranks: '1' };
  const page = await visit(t, place, { url: process.env.VIEWER_URL.replace(/token=.*/, 'token=old') });
  await becomes(page.getByRole('alert'), /earlier start/);
  await page.goto(process.env.VIEWER_URL);
  await becomes(() => placeOf(page), place);
  await page.getByLabel('Heat map').waitFor();
});

test('no page or menu is wider than a narrow window', async (t) => {
  const viewport = { width: 420, height: 800 };
  for (const [name, content] of Object.entries({
    overview: '.lists tbody tr',
    summary: '.histogram',
    graph: '.scene',
  })) {
    const page = await visit(t, { page: name, name: NESTED }, { viewport });
    await page.locator(content).first().waitFor();
    await page.getByRole('button', { name: 'Time: all' }).click();
    const outside = (all, width) =>
      all
        .filter((it) => it.getBoundingClientRect().left < 0 || it.getBoundingClientRect().right > width)
        .map((it) => it.className);
    const parts = page.locator('.bar > *, .sheet, .card, .tools > *, .stage, .graph aside');
    assert.deepEqual(await parts.evaluateAll(outside, viewport.width), [], name);
    if (name === 'graph') assert((await page.locator('.stage').boundingBox()).width > viewport.width / 2);
  }
});
