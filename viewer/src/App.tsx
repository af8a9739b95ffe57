// The bar at the top, and the page beneath it.
import type { ComponentChildren } from 'preact';
import { useEffect, useMemo } from 'preact/hooks';
import type { Summary } from './api';
import { Excerpt } from './Excerpt';
import type { PlaceOf } from './Findings';
import { GraphPage } from './graph/GraphPage';
import { Pending, useLoaded } from './loading';
import { Overview } from './overview/Overview';
import { PerfettoButtons } from './Perfetto';
import { link, usePlace } from './place';
import { chosenRanks } from './ranks';
import { placeOfFinding, subjectQuery, type Subject } from './subject';
import { SummaryView } from './summary/SummaryView';
import { ThemeButton, useTheme, type Theme } from './theme';
import { TimePage } from './time/TimePage';
import { WindowMenu } from './WindowMenu';

const PAGES = { overview: 'Overview', summary: 'Summary', time: 'Time', graph: 'DAG' };
type Page = keyof typeof PAGES;

function Bar({ title, theme, children }: { title: string | undefined; theme: Theme; children: ComponentChildren }) {
  useEffect(() => {
    document.title = title === undefined ? 'commtrace' : `${title} · commtrace`;
  }, [title]);
  return (
    <header class="bar">
      <span class="brand">
        <svg width="22" height="22" viewBox="0 0 22 22" aria-hidden="true">
          <path d="M2 6h18M2 16h18" class="lanes" />
          <path d="M6 6l5 10 5-10" />
        </svg>
        commtrace
      </span>
      {children}
      <ThemeButton theme={theme} />
    </header>
  );
}

export function Standalone({ summary }: { summary: Summary }) {
  return (
    <>
      <Bar title={summary.program} theme={useTheme(usePlace())}>
        <span class="subject" />
      </Bar>
      <SummaryView summary={summary} findings={{ value: summary.findings }} />
    </>
  );
}

function SummaryPage({ subject }: { subject: Subject }) {
  const isLive = () => subject.about.is_live;
  const summary = useLoaded('summary', subjectQuery(subject), isLive);
  const findings = useLoaded('findings', subjectQuery(subject), isLive);
  // It takes a replay of its own, so it waits for the rest.
  const hasSplit = typeof summary.value?.efficiency?.parallel === 'number' && summary.value.outcome === 'finished';
  const prediction = useLoaded('prediction', hasSplit && findings.value ? subjectQuery(subject) : undefined);
  if (!summary.value) return <Pending loaded={summary} what="the summary" />;
  // The verdict on a job that did not finish is likely to be among the findings.
  if (!summary.value.complete && !findings.value) return <Pending loaded={findings} what="the findings" />;
  const placeOf: PlaceOf = (finding, index) => placeOfFinding(subject, finding, index);
  return (
    <SummaryView
      summary={{ ...summary.value, prediction: prediction.value ?? null }}
      findings={findings}
      placeOf={placeOf}
    />
  );
}

export function App() {
  const place = usePlace();
  const theme = useTheme(place);
  const listing = useLoaded('list', {});
  const names = listing.value?.names ?? [];
  const name = place.name ?? names[0];
  const query = name === undefined ? undefined : subjectQuery({ name, place });
  const about = useLoaded('about', query, (it) => it?.is_live === true);
  // Another list of the same ranks would make the graph be laid out again.
  const hosts = useMemo(() => JSON.stringify(about.value?.hosts), [about.value]);
  const ranks = useMemo(() => about.value && chosenRanks(place.ranks, about.value), [hosts, place.ranks]);
  const subject = name !== undefined && about.value && ranks ? { place, name, about: about.value, ranks } : undefined;

  const pages = (Object.keys(PAGES) as Page[]).filter(
    (it) => it === 'overview' || it === 'graph' || about.value?.is_trace !== false,
  );
  const isOpen = place.page === 'summary' || names.length === 1;
  const page = pages.find((it) => it === place.page) ?? (isOpen ? pages[1] : 'overview');

  function content() {
    if (!listing.value) return <Pending loaded={listing} what="the list of traces" />;
    if (page === 'overview' || name === undefined) {
      return <Overview listing={listing.value} place={place} name={name} about={about} subject={subject} />;
    }
    if (!subject) return <Pending loaded={about} what={name} />;
    if (page === 'time') return <TimePage key={name} subject={subject} />;
    return page === 'graph' ? <GraphPage subject={subject} theme={theme} /> : <SummaryPage subject={subject} />;
  }

  return (
    <>
      <Bar title={name} theme={theme}>
        <nav>
          {(name === undefined ? [] : pages).map((it) => (
            <a key={it} href={link({ page: it, name })} aria-current={it === page ? 'page' : undefined}>
              {PAGES[it]}
            </a>
          ))}
        </nav>
        <span class="subject" title={name}>
          {name}
        </span>
        {subject && page !== 'overview' && <Excerpt subject={subject} />}
        {subject?.about.is_trace && <WindowMenu subject={subject} />}
        {subject?.about.is_trace && page !== 'time' && <PerfettoButtons key={name} subject={subject} />}
      </Bar>
      {content()}
    </>
  );
}
