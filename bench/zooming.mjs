// Times the time view from the whole job down to single calls, and prints the figures as JSON. `bench/src/zooming.rs` runs it.
import { LAPTOP, launch } from '../viewer/tests/browser.js';

const TIMEOUT = 600_000;
const MOST_ZOOMS = 12;

/** Runs in the page. Gives the time at which the next picture has been drawn. */
function nextPicture() {
  const state = () => document.querySelector('main.time')?.getAttribute('aria-busy');
  let hasWaited = false;
  return new Promise((done) => {
    const look = () => {
      hasWaited ||= state() !== 'false';
      if (!hasWaited || state() !== 'false') return;
      observer.disconnect();
      requestAnimationFrame(() => setTimeout(() => done(performance.now())));
    };
    const observer = new MutationObserver(look);
    observer.observe(document, { subtree: true, childList: true, attributes: true });
    look();
  });
}

/** Runs in the page. Gives the milliseconds until the picture has followed. */
async function follow(change) {
  const [picture, start] = [window.nextPicture(), performance.now()];
  if (change) location.hash += change;
  else document.querySelector('[aria-label="Zoom in"]').click();
  return (await picture) - start;
}

const browser = await launch();
const page = await browser.newPage({ viewport: LAPTOP });
await page.addInitScript(`window.nextPicture = ${nextPicture}; window.firstPicture = window.nextPicture();`);
await page.goto('about:blank');
await page.goto(process.argv[2], { waitUntil: 'commit', timeout: TIMEOUT });
const result = { first: await page.evaluate(() => window.firstPicture), all: [], few: [] };
result.text = await page.locator('main').innerText();
for (let zoom = 0; zoom < 6; zoom++) result.all.push(await page.evaluate(follow));

await page.getByRole('button', { name: 'Whole job' }).click();
await page.waitForLoadState('networkidle');
await page.waitForTimeout(1000);
result.few.push(await page.evaluate(follow, '&rows=64-127&axis=time'));
const calls = page.getByRole('img', { name: 'Calls and messages' });
while (!(await calls.count()) && result.few.length < MOST_ZOOMS) result.few.push(await page.evaluate(follow));
result.hasCalls = (await calls.count()) > 0;
await browser.close();
console.log(JSON.stringify(result));
