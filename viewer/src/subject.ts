// The trace or dataset that is open, and the part of it that is chosen.
import type { About, Finding, Query } from './api';
import { OTHER_GRAPH, type Place } from './place';
import { formatRanks } from './ranks';

/** Up to so many ranks the server sends the graph of all, so that ids stay the same whichever are chosen. */
const MAX_WHOLE_RANKS = 32;
const MAX_RANKS_OF_FINDING = 8;

export interface Subject {
  place: Place;
  name: string;
  about: About;
  ranks: number[];
}

export function subjectQuery({ name, place }: Pick<Subject, 'name' | 'place'>): Query {
  return { name, attempt: place.attempt };
}

export function isGraphWhole({ about }: Subject): boolean {
  return !about.is_trace || about.ranks <= MAX_WHOLE_RANKS;
}

export function graphQuery(subject: Subject): Query {
  const { from, to, layer, unfolded, loop, iteration } = subject.place;
  const ranks = isGraphWhole(subject) ? undefined : formatRanks(subject.ranks);
  return { ...subjectQuery(subject), ranks, from, to, layer, unfolded, loop: loop?.split(',')[0], iteration };
}

export function withRanks(subject: Subject, ranks: Iterable<number>): Place {
  return { ...(isGraphWhole(subject) ? { at: undefined } : OTHER_GRAPH), ranks: formatRanks(ranks) };
}

/** Nothing if it is about no task in particular. */
export function placeOfFinding(subject: Subject, finding: Finding, index: number): Place | undefined {
  if (finding.nodes.length === 0 && finding.sites.length === 0) return undefined;
  const named = finding.ranks.slice(0, MAX_RANKS_OF_FINDING);
  const isShown = named.every((rank) => subject.ranks.includes(rank));
  const ranks = isShown ? {} : withRanks(subject, named.length > 1 ? named : [...subject.ranks, ...named]);
  return { ...ranks, ...OTHER_GRAPH, page: 'graph', mark: String(index + 1), seek: 'mark' };
}
