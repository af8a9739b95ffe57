import assert from 'node:assert/strict';
import { test } from 'node:test';
import { becomes, details, factsBecome, NESTED, pixelsOf, placeOf, search, siteOf, visitGraph } from './visit.js';

const zoomOf = (page) => page.getByTitle('Reset the zoom');
const shows = (page, variable, isShown = true) => becomes(async () => (await pixelsOf(page, variable)) > 0, isShown);

test('LAMMPS opens readable, with labelled lanes and coloured nodes', async (t) => {
  const page = await visitGraph(t, 'melt');
  await becomes(
    page.getByRole('list', { name: 'Lanes' }),
    /Rank 0 \/ Stream 0 \/ Queue 0.*Rank 1 \/ Stream 0 \/ Queue 1/s,
  );
  await becomes(zoomOf(page), '100%');
  await shows(page, 'fill-CCU_GRAPH', false);
  for (const [type, kind = type] of [['TRANS_MEM'], ['REDUCE'], ['RECORD'], ['WAIT'], ['Bcast', 'collective']]) {
    await search(page, 'taskType', type);
    await factsBecome(page, { type });
    await shows(page, `fill-${kind}`);
  }
});

test('the layer beneath and the unfolded graph can be chosen', async (t) => {
  const melt = await visitGraph(t, 'melt');
  await melt.getByLabel('Layer').selectOption('ucx');
  await becomes(() => placeOf(melt).layer, 'ucx');
  await search(melt, 'Function', 'ucp_tag_send');
  await becomes(details(melt), /ucp_tag_send.*Within\s+MPI_/s);

  const page = await visitGraph(t, NESTED);
  await search(page, 'taskType', 'TRANS_MEM');
  await becomes(page.locator('output'), `1 of ${4 + 1}`);
  await page.getByLabel('Fold loops').uncheck();
  await becomes(page.locator('output'), new RegExp(`^\\d of ${4 * 5 * 10 + 1}$`));
  assert.equal(await page.locator('.capsule').count(), 0);
});

test('arrows and dashed boxes are drawn, and a capsule leads to its loop’s start', async (t) => {
  const page = await visitGraph(t, NESTED, { at: '300,0,2' });
  await shows(page, 'loop');
  await shows(page, 'edge-lane-order');
  await zoomOf(page).click();
  await becomes(
    async () => (await page.locator('.capsule').allInnerTexts()).sort(),
    [...Array(4).fill('Loop × 10'), ...Array(4).fill('Main loop × 5')],
  );
  await page.getByRole('button', { name: 'Loop × 10' }).first().click();
  await factsBecome(page, { type: 'START', Count: '10', Nesting: 'Loop × 10 in Main loop × 5' });
  await details(page, 'Loop').getByRole('link', { name: 'Main loop × 5' }).click();
  await factsBecome(page, { type: 'START', Count: '5', Nesting: 'Main loop × 5' });
});

test('it pans by drag and minimap, zooms by wheel and buttons, and the address keeps that', async (t) => {
  const page = await visitGraph(t, 'melt', { at: '0,0,1' });
  await page.mouse.move(800, 500);
  await page.mouse.down();
  await page.mouse.move(500, 460, { steps: 4 });
  await page.mouse.up();
  await becomes(() => placeOf(page).at, '300,40,1');

  for (const [button, zoom] of [
    ['Zoom in', '125%'],
    ['Zoom out', '100%'],
    ['Zoom out', '80%'],
    ['80%', '100%'],
  ]) {
    await page.getByRole('button', { name: button }).click();
    await becomes(zoomOf(page), zoom);
  }
  await page.mouse.move(600, 300);
  await page.mouse.wheel(0, 500);
  await becomes(zoomOf(page), '50%');
  await page.getByRole('img', { name: 'Minimap' }).click();
  await becomes(() => placeOf(page).at, /^\d{5},-?\d+,0.5$/);

  const { at } = placeOf(page);
  await page.reload();
  await becomes(zoomOf(page), '50%');
  await page.keyboard.press('Shift+ArrowRight');
  await page.keyboard.press('Shift+ArrowLeft');
  await becomes(() => placeOf(page).at, at);
});

test('a click selects the node under it, and Back undoes that', async (t) => {
  const page = await visitGraph(t, NESTED, { at: '0,0,1' });
  const lane = await page.getByText('Rank 2 / Stream 0').locator('..').boundingBox();
  await page.mouse.click(lane.x + lane.width + 70, lane.y + lane.height / 2);
  await factsBecome(page, { Call: 'MPI_Init', Rank: '2' });
  await page.goBack();
  await details(page).waitFor({ state: 'detached' });
});

test('the keyboard walks along lanes, across them and along edges', async (t) => {
  const page = await visitGraph(t, NESTED, { at: '0,0,1' });
  const steps = [
    ['ArrowRight', { Call: 'MPI_Init', Rank: '0' }],
    ['ArrowDown', { Call: 'MPI_Init', Rank: '1' }],
    ['End', { Call: 'MPI_Finalize', Rank: '1' }],
    ['ArrowUp', { Rank: '0' }],
    ['End', { Call: 'MPI_Finalize', Rank: '0' }],
    ['ArrowLeft', { Call: 'MPI_Recv', type: 'WAIT' }],
    ['p', { Call: 'MPI_Ssend', Rank: '3' }],
    ['c', { Call: 'MPI_Recv', Rank: '0' }],
  ];
  for (const [key, facts] of steps) {
    await page.keyboard.press(key);
    await factsBecome(page, facts);
  }
  await page.keyboard.press('+');
  await becomes(zoomOf(page), '125%');
  await page.keyboard.press('Escape');
  await details(page).waitFor({ state: 'detached' });
  await page.keyboard.type('/cp0');
  await becomes(() => placeOf(page).search, 'cp0');
});

test('the critical path is highlighted, and has the late rank’s allreduce', async (t) => {
  const page = await visitGraph(t, NESTED, { ranks: '2' });
  await search(page, 'Source line', siteOf('view/nested.c', 'MPI_Allreduce'));
  await shows(page, 'mark', false);
  await page.getByLabel('Critical path').check();
  await becomes(page.locator('.highlight'), /Critical path\s+\d+ nodes/);
  await shows(page, 'mark');
  const visited = new Set();
  while (!visited.has(placeOf(page).node) || visited.size < 2) {
    const { node } = placeOf(page);
    visited.add(node);
    await page.getByRole('link', { name: 'Next', exact: true }).click();
    await factsBecome(page, { Id: placeOf(page).node });
    if (/Rank\s+2\s.*MPI_Allreduce/s.test(await details(page).innerText())) return;
  }
  assert.fail('the path does not pass rank 2’s allreduce');
});

test('Next goes along the critical path, whose edges are highlighted', async (t) => {
  const page = await visitGraph(t, NESTED, { mark: 'path', unfolded: '1' });
  const [, nodes] = /(\d+) nodes/.exec(await page.locator('.highlight', { hasText: 'nodes' }).innerText());
  const ends = [];
  while (ends.length < Math.min(nodes, 40)) {
    await page.getByRole('link', { name: 'Next', exact: true }).click();
    const record = async () => JSON.parse((await details(page).locator('pre').textContent()) ?? '');
    await becomes(async () => String((await record()).id), placeOf(page).node);
    ends.push((await record()).commtrace.end_ns);
  }
  assert.deepEqual(
    ends,
    ends.toSorted((a, b) => a - b),
  );
  // At this zoom nodes have no rings, so the colour is that of edges.
  await shows(await visitGraph(t, NESTED, { mark: 'path', unfolded: '1', at: '0,0,0.25' }), 'mark');
});

test('the whole graph can be fitted in the window, and its long loops keep their labels', async (t) => {
  const page = await visitGraph(t, 'melt');
  await page.getByRole('button', { name: 'Fit' }).click();
  await becomes(() => placeOf(page).at, /^-?[01],-\d+,0\.0\d+$/);
  await shows(page, 'fill-WAIT');
  const fitted = await zoomOf(page).innerText();
  await page.reload();
  await becomes(zoomOf(page), fitted);

  const nested = await visitGraph(t, NESTED, { at: '0,0,0.3' });
  await nested.getByRole('button', { name: 'Loop × 5' }).first().waitFor();
});

test('unfolding, folding and hiding a rank keep the place and the focus', async (t) => {
  const page = await visitGraph(t, NESTED);
  await search(page, 'Function', 'MPI_Ssend');
  const fold = page.getByLabel('Fold loops');
  for (const unfolded of ['1', undefined]) {
    const { node } = placeOf(page);
    await fold.click();
    await becomes(() => [placeOf(page).unfolded, [node, undefined].includes(placeOf(page).node)], [unfolded, false]);
    await factsBecome(page, { Call: 'MPI_Ssend', Rank: '3' });
    assert(await fold.evaluate((it) => it === document.activeElement));
  }

  const far = await visitGraph(t, NESTED, { unfolded: '1', at: '9000,0,1' });
  await far.getByRole('button', { name: /^Ranks:/ }).click();
  const typed = far.getByLabel('Chosen ranks');
  await typed.fill('0-2');
  await typed.press('Enter');
  await becomes(() => placeOf(far).ranks === '0-2' && parseFloat(placeOf(far).at) > 5000, true);
  assert(await typed.evaluate((it) => it === document.activeElement));
});

test('a hung job opens on a call that never returned', async (t) => {
  await factsBecome(await visitGraph(t, 'deadlock'), { State: 'unfinished' });
});

test('the theme follows the system or the button', async (t) => {
  const page = await visitGraph(t, NESTED, {}, { colorScheme: 'dark' });
  const corner = () => page.locator('.scene').evaluate((it) => it.getContext('2d').getImageData(0, 0, 1, 1).data[0]);
  await becomes(async () => (await corner()) < 50, true);
  await page.getByLabel('Switch to the light theme').click();
  await becomes(corner, 255);
  await page.reload();
  await page.getByLabel('Switch to the dark theme').waitFor();
});

// Machado, Oliveira and Fernandes (2009), at full severity, for linear RGB.
const VISIONS = {
  usual: [
    [1, 0, 0],
    [0, 1, 0],
    [0, 0, 1],
  ],
  protanopia: [
    [0.152, 1.053, -0.205],
    [0.115, 0.786, 0.099],
    [-0.004, -0.048, 1.052],
  ],
  deuteranopia: [
    [0.367, 0.861, -0.228],
    [0.28, 0.673, 0.047],
    [-0.012, 0.043, 0.969],
  ],
  tritanopia: [
    [1.256, -0.077, -0.179],
    [-0.078, 0.931, 0.148],
    [0.005, 0.691, 0.304],
  ],
};

test('no two kinds of node look alike to colour-blind users', async (t) => {
  for (const theme of ['light', 'dark']) {
    const swatches = (await visitGraph(t, NESTED, { theme })).locator('.legend .swatch:not(.line)');
    const fills = await swatches.evaluateAll((all) => all.map((it) => getComputedStyle(it).backgroundColor));
    assert.equal(fills.length, 8);
    for (const [vision, matrix] of Object.entries(VISIONS)) {
      const seen = fills.map((fill) => {
        const linear = fill.match(/\d+/g).map((part) => (part / 255) ** 2.2);
        const mixed = matrix.map((row) => row.reduce((sum, weight, at) => sum + weight * linear[at], 0));
        return mixed.map((part) => 255 * Math.min(1, Math.max(0, part)) ** (1 / 2.2));
      });
      for (const [at, one] of seen.entries()) {
        const nearest = Math.min(...seen.slice(0, at).map((other) => Math.hypot(...one.map((it, i) => it - other[i]))));
        assert(nearest > 35, `${fills[at]} is ${nearest} from another, in ${theme} with ${vision}`);
      }
    }
  }
});
