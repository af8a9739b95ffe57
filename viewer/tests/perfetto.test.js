import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';
import { fileURLToPath } from 'node:url';
import { perfettoDir } from '../../tests/tools/perfetto-oracle/cache.js';
import { becomes, NESTED, OTHERS, placeOf, visit } from './visit.js';

const PERFETTO_SQL = fileURLToPath(new URL('../../tests/tools/perfetto-oracle/perfetto-sql', import.meta.url));
const countOf = (name) => `SELECT COUNT(*) AS n FROM slice WHERE name = '${name}' AND category = 'mpi'`;

/** The local build of Perfetto's UI answers in the place of its site. */
async function standInForPerfetto(context) {
  const dir = perfettoDir();
  await context.route('https://ui.perfetto.dev/**', (route) => {
    const path = join(dir, new URL(route.request().url()).pathname.replace(/\/$/, '/index.html'));
    return existsSync(path) ? route.fulfill({ path }) : route.fulfill({ status: 404 });
  });
  await context.route(
    ({ port }) => port === '9001',
    (route) => route.abort(),
  );
  await context.routeWebSocket(/./, (socket) => socket.close());
}

test('Open in Perfetto hands over the chosen ranks', async (t) => {
  const page = await visit(t, { page: 'summary', name: NESTED, ranks: '1,3' });
  await standInForPerfetto(page.context());
  const [tab] = await Promise.all([page.waitForEvent('popup'), page.getByText('Open in Perfetto').click()]);
  await tab.waitForFunction(() => window.app?.trace && !window.app.isLoadingTrace, null, {
    timeout: 120_000,
    polling: 200,
  });
  const count = (name) =>
    tab.evaluate(async (sql) => Number((await window.app.trace.engine.query(sql)).iter({}).get('n')), countOf(name));
  assert.deepEqual([await count('MPI_Sendrecv'), await count('MPI_Ssend'), await count('MPI_Recv')], [2 * 50, 1, 0]);
});

test('Download saves the chosen window', async (t) => {
  const page = await visit(t, { page: 'summary', name: NESTED, ranks: '2' });
  const saved = async (...names) => {
    const [download] = await Promise.all([page.waitForEvent('download'), page.getByText('Download').click()]);
    assert.equal(download.suggestedFilename(), 'nested.pftrace');
    const lines = execFileSync(PERFETTO_SQL, [await download.path(), ...names], { encoding: 'utf8' });
    return lines
      .trim()
      .split('\n')
      .map((line) => JSON.parse(line)[0].n);
  };
  const [all, third] = await saved(
    countOf('MPI_Allreduce'),
    "SELECT ts AS n FROM slice WHERE name = 'MPI_Allreduce' ORDER BY ts LIMIT 2, 1",
  );
  await page.getByRole('button', { name: 'Time: all' }).click();
  // The rank sleeps for 40 ms before each.
  await page.getByLabel('From').fill(`${third - 20e6}ns`);
  await page.keyboard.press('Enter');
  await page.getByRole('button', { name: /^Time: \d+ns to end/ }).waitFor();
  assert.deepEqual([all, ...(await saved(countOf('MPI_Allreduce')))], [5, 3]);
});

test('a window that cannot be read is named', async (t) => {
  const page = await visit(t, { page: 'summary', name: NESTED, to: 'later' });
  await page.getByText('Download').click();
  await becomes(page.getByRole('alert'), /'later' is not a time/);
});

test('a window is applied only if it is valid, and shows on the overview', async (t) => {
  const page = await visit(t, { page: 'overview', name: NESTED });
  await page.getByRole('button', { name: 'Time: all' }).click();
  const apply = async (from, to) => {
    await page.getByLabel('From', { exact: true }).fill(from);
    await page.getByLabel('To', { exact: true }).fill(to);
    await page.keyboard.press('Enter');
  };
  for (const [from, to, why] of [
    ['abc', '', /'abc' is not a time/],
    ['100ms', '50ms', /ends before it starts/],
    ['1h', '', /after the end of the job/],
  ]) {
    await apply(from, to);
    await becomes(page.getByRole('alert'), why);
    assert.equal(placeOf(page).from, undefined);
  }
  await apply('50ms', '100ms');
  await page.getByRole('button', { name: 'Time: 50ms to 100ms' }).waitFor();
  assert.equal(await page.evaluate(() => document.activeElement.name), 'to');
  await (await visit(t, { name: NESTED, from: 'abc' })).getByRole('button', { name: 'Time: not valid' }).waitFor();
});

test('Download says that it merged the calls of a long trace', async (t) => {
  const page = await visit(t, { page: 'summary', name: 'long' }, OTHERS);
  await Promise.all([page.waitForEvent('download'), page.getByText('Download').click()]);
  await becomes(page.getByRole('alert'), /[\d,]+ calls shorter than .* were merged .* such as \d+us to \d+us\./);
});
