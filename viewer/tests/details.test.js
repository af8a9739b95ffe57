import assert from 'node:assert/strict';
import { test } from 'node:test';
import {
  becomes,
  details,
  factsBecome,
  laneRanks,
  NESTED,
  OTHERS,
  pixelsOf,
  search,
  siteOf,
  visitGraph,
} from './visit.js';

const slicesOf = (page, section) => () =>
  details(page, section)
    .locator('.slice:visible')
    .evaluateAll((all) => all.map((it) => it.innerText.replace(/\s+/g, ' ')));

test('a call’s details have its place, line, time, bytes, memory and relatives', async (t) => {
  const page = await visitGraph(t, NESTED);
  await search(page, 'Function', 'ssend');
  const place = { Rank: '3', Stream: '0', Queue: '0' };
  const call = {
    Call: 'MPI_Ssend',
    'Source line': siteOf('view/nested.c', 'MPI_Ssend'),
    Bytes: '64',
    Peer: 'rank 0',
    Tag: '7',
  };
  await factsBecome(page, { type: 'TRANS_MEM', ...place, ...call });
  await becomes(details(page), /Time\s+[\d.]+ [nµm]?s/);
  await becomes(details(page, 'Source'), /rank\s+3\s+type\s+BUF\d\s+offset\s+[\d,]+\s+size\s+64 B/);
  await becomes(details(page, 'Destination'), /rank\s+0\s/);

  await details(page, 'Children').getByRole('link', { name: 'RECORD' }).click();
  await factsBecome(page, { role: 'record', record_rank_id: '3', wait_rank_id: '0' }, 'Notify');
  await details(page, 'Children').getByRole('link', { name: 'WAIT' }).click();
  await factsBecome(page, { Call: 'MPI_Recv', Rank: '0' });
  await details(page, 'Parents').getByRole('link', { name: 'RECORD' }).click();
  await factsBecome(page, { Call: 'MPI_Ssend' });

  await search(page, 'Function', 'MPI_Sendrecv');
  await factsBecome(page, { Runs: '50', Bytes: '50.0 KiB; each 1.00 KiB' });
});

test('a dataset’s batch and CCU nodes show their loop, slices, MSIDs and record', async (t) => {
  const page = await visitGraph(t, 'ccu');
  await becomes(page.getByRole('list', { name: 'Lanes' }), /Rank 1 \/ Stream 3 \/ Queue 2/);
  assert((await pixelsOf(page, 'fill-CCU_GRAPH')) > 0);
  await search(page, 'taskId', 'sum');
  const loop = { Count: '16', Range: 'I10-14', Start: 'START 1', End: 'END 4' };
  await factsBecome(page, { Id: 'sum', type: 'BATCH_REDUCE', ...loop, data_type: '2', op_name: 'ccu' });
  await becomes(slicesOf(page, 'Source group 2'), ['rank 0 type MS_CCU MSID 3 size 1,024 B']);
  await becomes(slicesOf(page, 'Destination'), ['rank 0 type OUTPUT offset 0 size 4,608 B']);
  await becomes(slicesOf(page, 'Source group 1'), []);
  await page.getByText('8 MSIDs used in total').click();
  const ids = [10, 11, 12, 13, 14, 15, 16, 17];
  await becomes(slicesOf(page, 'Source group 1'), [
    ...ids.map((id) => `rank 0 type MS_CCU MSID ${id} size 1,024 B`),
    'rank 0 type MS_CCU MSID 10 size 512 B',
  ]);

  await page.getByText('Raw JSON').click();
  assert.deepEqual(JSON.parse(await details(page).locator('pre').innerText()).ccu_trace.register_state, {
    xn: [{ 0: 17 }],
  });
  await search(page, 'taskType', 'batch_trans_mem');
  await becomes(slicesOf(page, 'Source'), ['rank 0 type CCL offset 0 size 128 B']);
  await search(page, 'taskType', 'AIV_SET_FLAG');
  await factsBecome(page, { note: '<img src=x onerror="window.hacked=1">' });
});

test('a hit is centred and selected, and Enter goes on to the next', async (t) => {
  const page = await visitGraph(t, 'ccu');
  await search(page, 'notifyId', '7');
  await factsBecome(page, { Id: '3', cke_id: '5' });
  await page.keyboard.press('Enter');
  await factsBecome(page, { Id: '50' });
  await becomes(page.locator('output'), '2 of 2');
  await page.getByLabel('Close the details').click();
  await details(page).waitFor({ state: 'detached' });
  await page.locator('.scene').click();
  await factsBecome(page, { Id: '50' });

  await search(page, 'Any field', 'wait-7');
  await becomes(page.locator('output'), '1 of 1');
  await search(page, 'taskId', 'RECORD');
  await becomes(page.locator('output'), 'No node matches');
});

test('a hit on a rank that is not shown is offered', async (t) => {
  for (const [name, text, rank] of [
    [NESTED, 'MPI_Ssend', 3],
    ['wide', 'MPI_Send', 40],
  ]) {
    const page = await visitGraph(t, name, { ranks: '0-1' });
    await search(page, 'Function', text);
    await becomes(page.locator('output'), 'None on these ranks');
    await page.getByRole('button', { name: `on other ranks: add rank ${rank}` }).click();
    await factsBecome(page, { Call: text, Rank: String(rank) });
    await becomes(() => laneRanks(page), [0, 1, rank]);
  }
});

test('a dataset’s own issue leads to its node', async (t) => {
  const page = await visitGraph(t, 'ccu');
  await page.getByRole('link', { name: /warning\s*late/ }).click();
  await factsBecome(page, { Id: '50' });
  await becomes(page.locator('.highlight'), /late.*1 node/s);
});

test('a nonblocking message has its bytes where it is moved, and the keys follow it to its peer and back', async (t) => {
  const page = await visitGraph(t, 'one-sided', {}, OTHERS);
  await search(page, 'Function', 'MPI_Isend');
  await page.getByText('Raw JSON').waitFor();
  await factsBecome(page, { Call: 'MPI_Isend', Bytes: undefined });
  await page.keyboard.press('Escape');
  const steps = [
    { type: 'TRANS_MEM', Rank: '0', Bytes: '800' },
    { type: 'RECORD', Rank: '0', Bytes: '800' },
    { type: 'WAIT', Rank: '1', Bytes: '800' },
  ];
  for (const facts of steps) {
    await page.keyboard.press('c');
    await factsBecome(page, facts);
  }
  await page.goBack();
  await factsBecome(page, steps[1]);
});

test('an inner loop is not given the time of the outer one', async (t) => {
  const page = await visitGraph(t, NESTED);
  await page.getByRole('button', { name: 'Loop × 10' }).first().click();
  await page.getByText('Last ends').waitFor();
  await factsBecome(page, { Count: '10', Time: undefined, Bytes: undefined });
  await details(page, 'Loop').getByRole('link', { name: 'Loop × 5' }).click();
  // Each of its 5 steps waits 40 ms.
  await becomes(async () => parseFloat(/Time\s+([\d.]+) ms/.exec(await details(page).innerText())?.[1]) >= 200, true);
});

test('Back undoes a step to a hit, and a search says that it saw only a part of the time', async (t) => {
  const page = await visitGraph(t, NESTED);
  await search(page, 'Function', 'MPI_Finalize');
  await page.keyboard.press('Enter');
  await becomes(page.locator('output'), '2 of 4');
  await page.goBack();
  await becomes(page.locator('output'), '1 of 4');

  const early = await visitGraph(t, NESTED, { to: '100ms', search: 'MPI_Finalize' });
  await becomes(early.locator('output'), 'None in this part of the job’s time');
});

test('a call beneath another is found by the outer one’s name', async (t) => {
  const page = await visitGraph(t, 'melt', { layer: 'ucx' });
  await search(page, 'Function', 'Bcast');
  await factsBecome(page, { Within: 'MPI_Bcast' });
});
