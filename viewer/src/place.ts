// The page's state, which is all in the address after its #.
import { useEffect, useState } from 'preact/hooks';
import { encode } from './api';

export interface Place {
  page?: string;
  /** Of the trace or dataset. */
  name?: string;
  attempt?: string;
  ranks?: string;
  from?: string;
  to?: string;
  /** The time view's first and last rank, its axis if that is `time`, and what its colours show. */
  rows?: string;
  axis?: string;
  measure?: string;
  /** The start of a loop and the number of its iterations, and the one that is shown alone. */
  loop?: string;
  iteration?: string;
  layer?: string;
  unfolded?: string;
  node?: string;
  /** The graph's shift and zoom. Without it the selected node is centred. */
  at?: string;
  search?: string;
  by?: string;
  /** What is highlighted: `path`, or a finding's number. */
  mark?: string;
  /** What to select once the graph is there: `mark`, or the rank whose first hit is meant. */
  seek?: string;
  /** The call to select once another graph is there: its rank, its time and its label. */
  near?: string;
  theme?: string;
}

/** What a graph of other calls makes meaningless. */
export const OTHER_GRAPH: Place = { node: undefined, at: undefined, loop: undefined, iteration: undefined };

export function windowOf(fromNs: number, toNs: number): Place {
  return { ...OTHER_GRAPH, from: `${(fromNs / 1e9).toFixed(9)}s`, to: `${(toNs / 1e9).toFixed(9)}s` };
}

const CHANGE = 'placechange';

export function here(): Place {
  return Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
}

export function link(changes: Place, from: Place = here()): string {
  return `#${encode({ ...from, ...changes })
    .replaceAll('%2C', ',')
    .replaceAll('%2F', '/')}`;
}

/** A step that Back undoes. */
export function go(changes: Place): void {
  history.pushState(null, '', link(changes));
  dispatchEvent(new Event(CHANGE));
}

/** A change too small to be a step. */
export function adjust(changes: Place): void {
  history.replaceState(null, '', link(changes));
  dispatchEvent(new Event(CHANGE));
}

export function usePlace(): Place {
  const [place, setPlace] = useState(here);
  useEffect(() => {
    const follow = () => setPlace(here());
    const ended = new AbortController();
    for (const event of ['hashchange', CHANGE]) addEventListener(event, follow, { signal: ended.signal });
    follow();
    return () => ended.abort();
  }, []);
  return place;
}
