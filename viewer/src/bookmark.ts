// A bookmark has the token of an earlier start. Its view is kept until the server's new address is opened.
const KEY = 'refused place';

/** A browser may forbid storage, and the page works without it. */
function stored<T>(use: (storage: Storage) => T): T | undefined {
  try {
    return use(localStorage);
  } catch {
    return undefined;
  }
}

export function keepPlace(): void {
  stored((storage) => storage.setItem(KEY, location.hash));
}

export function restorePlace(): void {
  const kept = stored((storage) => storage.getItem(KEY));
  stored((storage) => storage.removeItem(KEY));
  if (kept?.startsWith('#') && !location.hash) history.replaceState(null, '', kept);
}
