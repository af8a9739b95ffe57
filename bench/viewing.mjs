// Times the viewer in a browser without a GPU, and prints the figures as JSON. `bench/src/viewing.rs` runs it.
import { LAPTOP, launch } from '../viewer/tests/browser.js';

const FRAMES = 120;
const [url, selector, ...zooms] = process.argv.slice(2);

/** Runs in the page. Each frame drags the graph on, so every frame is a new picture. */
async function framesPerSecond(frames) {
  const send = (target, type, clientX) =>
    target.dispatchEvent(new MouseEvent(type, { bubbles: true, view: window, clientX, clientY: 300 }));
  send(document.querySelector('.scene'), 'mousedown', 0);
  const start = await new Promise(requestAnimationFrame);
  let now;
  for (let frame = 1; frame <= frames; frame++) {
    send(window, 'mousemove', -25 * frame);
    now = await new Promise(requestAnimationFrame);
  }
  send(window, 'mouseup', 0);
  return (1000 * frames) / (now - start);
}

const browser = await launch();
const page = await browser.newPage({ viewport: LAPTOP });
await page.goto('about:blank');
await page.goto(url, { waitUntil: 'commit' });
const drawn = await page.waitForFunction(
  (css) =>
    document.querySelector(css) &&
    new Promise((done) => requestAnimationFrame(() => setTimeout(() => done(performance.now())))),
  selector,
  { timeout: 120_000 },
);
const result = { seconds: (await drawn.jsonValue()) / 1000, rates: [] };
await page.waitForLoadState('networkidle');
result.text = await page.locator('main').innerText();
for (const zoom of zooms) {
  await page.evaluate((at) => (location.hash = location.hash.replace(/(&at=.*)?$/, `&at=${at}`)), `0,0,${zoom}`);
  await page.getByText(`${Math.round(zoom * 100)}%`, { exact: true }).waitFor();
  result.rates.push(await page.evaluate(framesPerSecond, FRAMES));
  await page.waitForURL((it) => Number(/at=(\d+)/.exec(it.hash)?.[1]) >= (25 * FRAMES) / zoom - 1);
}
await browser.close();
console.log(JSON.stringify(result));
