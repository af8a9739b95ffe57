// Light or dark: the system's choice, unless the address has one.
import { useEffect, useState } from 'preact/hooks';
import { adjust, type Place } from './place';

export type Theme = 'light' | 'dark';

const prefersDark = matchMedia('(prefers-color-scheme: dark)');

export function useTheme(place: Place): Theme {
  const [isDark, setDark] = useState(prefersDark.matches);
  useEffect(() => prefersDark.addEventListener('change', (event) => setDark(event.matches)), []);
  const theme = place.theme === 'light' || place.theme === 'dark' ? place.theme : isDark ? 'dark' : 'light';
  // Not in an effect, since those of the canvases run first and read the theme's colours.
  document.documentElement.dataset.theme = theme;
  return theme;
}

export function colour(variable: string): string {
  return getComputedStyle(document.documentElement).getPropertyValue(`--${variable}`);
}

export function ThemeButton({ theme }: { theme: Theme }) {
  const other = theme === 'dark' ? 'light' : 'dark';
  const label = `Switch to the ${other} theme`;
  return (
    <button class="quiet" aria-label={label} title={label} onClick={() => adjust({ theme: other })}>
      <svg width="16" height="16" viewBox="0 0 16 16" aria-hidden="true">
        <circle cx="8" cy="8" r="6.5" fill="none" stroke="currentColor" stroke-width="1.5" />
        <path d="M8 1.5a6.5 6.5 0 0 1 0 13z" fill="currentColor" />
      </svg>
    </button>
  );
}
