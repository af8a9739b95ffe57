// Ranks by host, to be ticked or typed.
import { useLayoutEffect, useRef, useState } from 'preact/hooks';
import type { Host } from './api';
import { anchor } from './graph/opening';
import { go } from './place';
import { allRanks, formatRanks, parseRanks } from './ranks';
import { withRanks, type Subject } from './subject';
import { count } from './units';

/** Hosts start closed in a job with more ranks. */
const MAX_OPEN_RANKS = 64;

interface BranchProps {
  host: Host;
  chosen: Set<number>;
  startsOpen: boolean;
  tick: (ranks: number[], isOn: boolean) => void;
}

function Branch({ host, chosen, startsOpen, tick }: BranchProps) {
  const [isOpen, setOpen] = useState(startsOpen);
  const name = host.name ?? 'All ranks';
  const ticked = host.ranks.filter((rank) => chosen.has(rank)).length;
  const isFull = ticked === host.ranks.length;
  return (
    <li>
      <div class="host">
        <button
          class="quiet twist"
          aria-expanded={isOpen}
          aria-label={`Ranks of ${name}`}
          onClick={() => setOpen(!isOpen)}
        />
        <label>
          <input
            type="checkbox"
            checked={isFull}
            indeterminate={ticked > 0 && !isFull}
            onChange={() => tick(host.ranks, !isFull)}
          />
          {name}
        </label>
        <span class="faint">
          {count(ticked)} of {count(host.ranks.length)}
        </span>
      </div>
      {isOpen && (
        <div class="leaves">
          {host.ranks.map((rank) => (
            <label key={rank}>
              <input
                type="checkbox"
                aria-label={`Rank ${rank}`}
                checked={chosen.has(rank)}
                onChange={() => tick([rank], !chosen.has(rank))}
              />
              {rank}
            </label>
          ))}
        </div>
      )}
    </li>
  );
}

export function RankTree({ subject }: { subject: Subject }) {
  const { about, ranks } = subject;
  const [fault, setFault] = useState<string>();
  const input = useRef<HTMLInputElement>(null);
  useLayoutEffect(() => {
    if (input.current) input.current.value = formatRanks(ranks);
  }, [ranks]);
  const chosen = new Set(ranks);
  const choose = (next: Iterable<number>) => {
    setFault(undefined);
    go({ ...withRanks(subject, next), ...anchor() });
  };
  const tick = (some: number[], isOn: boolean) => {
    const next = new Set(chosen);
    for (const rank of some) next[isOn ? 'add' : 'delete'](rank);
    choose(next);
  };
  const type = (text: string) => {
    const typed = parseRanks(text, allRanks(about));
    if (!typed) setFault(`“${text}” is not a list of ranks, such as 0-7,12.`);
    else if (typed.length === 0 && text.trim()) setFault(`It has none of the ranks ${text}.`);
    else choose(typed);
  };
  return (
    <div class="rank-tree">
      <div class="row">
        <input
          ref={input}
          aria-label="Chosen ranks"
          placeholder="0-7,12"
          onChange={(event) => type(event.currentTarget.value)}
        />
        <button onClick={() => choose(allRanks(about))}>All</button>
        <button onClick={() => choose([])}>None</button>
      </div>
      {fault && (
        <p class="fault" role="alert">
          {fault}
        </p>
      )}
      <ul>
        {about.hosts.map((host, index) => (
          <Branch
            key={`${subject.name} ${index}`}
            host={host}
            chosen={chosen}
            startsOpen={about.ranks <= MAX_OPEN_RANKS}
            tick={tick}
          />
        ))}
      </ul>
    </div>
  );
}
