// Hands the chosen ranks and window to Perfetto's page, from browser tab to browser tab, or saves them.
import { useState } from 'preact/hooks';
import { reason, request } from './api';
import { formatRanks } from './ranks';
import { subjectQuery, type Subject } from './subject';

const PERFETTO = 'https://ui.perfetto.dev';
const PING_MS = 100;
const PATIENCE_MS = 30_000;

/** What the user should know about a timeline, if anything. */
type Note = string | undefined;

async function timeline(subject: Subject): Promise<{ buffer: ArrayBuffer; note: Note }> {
  if (subject.ranks.length === 0) throw new Error('No rank is chosen.');
  const { from, to } = subject.place;
  const response = await request('perfetto', { ...subjectQuery(subject), ranks: formatRanks(subject.ranks), from, to });
  const note = decodeURIComponent(response.headers.get('commtrace-note') ?? '') || undefined;
  return { buffer: await response.arrayBuffer(), note };
}

function fileName({ name }: Subject): string {
  return `${name.split('/').pop()?.replace(/^\.+/, '') || 'trace'}.pftrace`;
}

/** Perfetto drops what it is sent before it answers a ping. */
function listening(tab: Window): Promise<void> {
  const deadline = Date.now() + PATIENCE_MS;
  const ended = new AbortController();
  let timer: number;
  return new Promise<void>((resolve, reject) => {
    const hear = (event: MessageEvent) => {
      if (event.source === tab && event.origin === PERFETTO && event.data === 'PONG') resolve();
    };
    addEventListener('message', hear, { signal: ended.signal });
    timer = setInterval(() => {
      if (tab.closed) reject(new Error('Perfetto’s tab was closed before it had the timeline.'));
      else if (Date.now() < deadline) tab.postMessage('PING', PERFETTO);
      else reject(new Error(`${PERFETTO} does not answer. This browser needs to reach it; or download the timeline.`));
    }, PING_MS);
  }).finally(() => {
    clearInterval(timer);
    ended.abort();
  });
}

async function open(subject: Subject): Promise<Note> {
  // At once, since a browser lets only a click open a tab.
  const tab = window.open(PERFETTO);
  if (!tab) throw new Error('The browser blocked the new tab. Allow pop-ups here, or download the timeline.');
  const { buffer, note } = await timeline(subject).catch((error: unknown) => {
    tab.close();
    throw error;
  });
  await listening(tab);
  tab.postMessage(
    { perfetto: { buffer, title: subject.name, fileName: fileName(subject), localOnly: false } },
    PERFETTO,
    [buffer],
  );
  return note;
}

async function download(subject: Subject): Promise<Note> {
  const { buffer, note } = await timeline(subject);
  const href = URL.createObjectURL(new Blob([buffer]));
  Object.assign(document.createElement('a'), { href, download: fileName(subject) }).click();
  setTimeout(() => URL.revokeObjectURL(href), PATIENCE_MS);
  return note;
}

export function PerfettoButtons({ subject }: { subject: Subject }) {
  const [busy, setBusy] = useState<string>();
  const [message, setMessage] = useState<string>();
  const button = (label: string, title: string, act: typeof open) => {
    const onClick = () => {
      setBusy(label);
      setMessage(undefined);
      void act(subject)
        .then(setMessage, (error: unknown) => setMessage(reason(error)))
        .then(() => setBusy(undefined));
    };
    return (
      <button title={title} disabled={busy === label} onClick={onClick}>
        {busy === label && <span class="spinner" />}
        {label}
      </button>
    );
  };
  return (
    <div class="menu joined">
      {button('Open in Perfetto', 'The chosen ranks and time. The timeline stays in this browser.', open)}
      {button('Download', 'Save the chosen ranks and time as a Perfetto timeline', download)}
      {message && (
        <div class="sheet" role="alert">
          <p>{message}</p>
          <button onClick={() => setMessage(undefined)}>Close</button>
        </div>
      )}
    </div>
  );
}
