import { render } from 'preact';
import type { Summary } from './api';
import { App, Standalone } from './App';
import { restorePlace } from './bookmark';

const embedded = document.getElementById('summary')?.textContent;
if (!embedded) restorePlace();
const root = document.body.appendChild(document.createElement('div'));
root.className = 'app';
render(embedded ? <Standalone summary={JSON.parse(embedded) as Summary} /> : <App />, root);
