// A headless Chromium with no GPU and no network.
import assert from 'node:assert/strict';
import { existsSync } from 'node:fs';
import { delimiter, join } from 'node:path';
import { chromium } from 'playwright-core';

export const LAPTOP = { width: 1366, height: 768 };

function findChromium() {
  const onPath = ['chromium', 'chromium-browser', 'google-chrome'].flatMap((name) =>
    process.env.PATH.split(delimiter).map((dir) => join(dir, name)),
  );
  return process.env.CHROMIUM ?? onPath.find((file) => existsSync(file)) ?? assert.fail('no Chromium; set CHROMIUM');
}

export function launch() {
  const quiet = ['--disable-background-networking', '--disable-component-update', '--disable-sync', '--disable-quic'];
  // No name is looked up, so nothing leaves the machine.
  const offline = '--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1';
  return chromium.launch({ executablePath: findChromium(), args: [...quiet, offline, '--disable-gpu'] });
}
