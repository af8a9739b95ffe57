import { render } from 'preact';
import type { Summary } from './api';
import { App, Standalone } from './App';

const embedded = document.getElementById('summary')?.textContent;
const root = document.body.appendChild(document.createElement('div'));
root.className = 'app';
render(embedded ? <Standalone summary={JSON.parse(embedded) as Summary} /> : <App />, root);
