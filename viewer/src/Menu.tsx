import type { ComponentChildren } from 'preact';
import { useEffect, useRef, useState } from 'preact/hooks';

/** A button with a sheet under it, which Escape or a click elsewhere closes. */
export function Menu({ label, children }: { label: string; children: ComponentChildren }) {
  const [isOpen, setOpen] = useState(false);
  const menu = useRef<HTMLDivElement>(null);
  useEffect(() => {
    const ended = new AbortController();
    const leave = (event: Event) => {
      if (!menu.current?.contains(event.target as Node)) setOpen(false);
    };
    for (const type of ['pointerdown', 'focusin'])
      addEventListener(type, leave, { capture: true, signal: ended.signal });
    return () => ended.abort();
  }, []);
  const onKeyDown = (event: KeyboardEvent) => {
    if (!isOpen) return;
    event.stopPropagation();
    if (event.key !== 'Escape') return;
    setOpen(false);
    menu.current?.querySelector('button')?.focus();
  };
  return (
    <div class="menu" ref={menu} onKeyDown={onKeyDown}>
      <button aria-expanded={isOpen} onClick={() => setOpen(!isOpen)}>
        {label}
      </button>
      {isOpen && <div class="sheet">{children}</div>}
    </div>
  );
}
