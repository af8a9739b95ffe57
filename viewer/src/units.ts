// Numbers as people read them, in the forms that the terminal has.

export function count(value: number): string {
  return value.toLocaleString('en-US');
}

export function counted(value: number, noun: string): string {
  return `${count(value)} ${noun}${value === 1 ? '' : 's'}`;
}

function scaled(value: number, step: number, [unit, ...larger]: string[], isWhole = true): string {
  if (value >= 999.5 && larger.length > 0) return scaled(value / step, step, larger, false);
  return `${value.toFixed(isWhole || value >= 99.95 ? 0 : value < 9.995 ? 2 : 1)} ${unit}`;
}

export function bytes(value: number): string {
  return scaled(value, 1024, ['B', 'KiB', 'MiB', 'GiB', 'TiB', 'PiB', 'EiB']);
}

/** Without zeros that say nothing. */
export function roundBytes(value: number): string {
  return bytes(value).replace(/\.0+ /, ' ');
}

export function time(nanos: number): string {
  const seconds = Math.floor(nanos / 1e9);
  const pair = (large: string, small: string, total: number) =>
    `${Math.floor(total / 60)}${large} ${String(total % 60).padStart(2, '0')}${small}`;
  if (seconds < 600) return scaled(nanos, 1000, ['ns', 'µs', 'ms', 's']);
  return seconds < 3600 ? pair('m', 's', seconds) : pair('h', 'm', Math.floor(seconds / 60));
}

/** Only nothing is 0%, and only all is 100%. */
export function percent(share: number): string {
  if (share > 0 && share < 0.005) return '<1%';
  return `${share < 1 ? Math.min(Math.round(share * 100), 99) : 100}%`;
}
