// Bundles the page into dist/, which the binary embeds. With --check it fails if dist/ is not what it would write.
import { existsSync, mkdirSync, readFileSync, readdirSync, writeFileSync } from 'node:fs';
import { fileURLToPath } from 'node:url';
import { build } from 'esbuild';

const absWorkingDir = fileURLToPath(new URL('.', import.meta.url));
process.chdir(absWorkingDir);
const { outputFiles, metafile } = await build({
  entryPoints: [
    { in: 'src/main.tsx', out: 'app' },
    { in: 'src/style/index.css', out: 'app' },
  ],
  absWorkingDir,
  outdir: 'dist',
  bundle: true,
  minify: true,
  target: ['chrome105', 'firefox115', 'safari16'],
  write: false,
  metafile: true,
});

// The packages' licences ask for their notices in every copy, and a summary's single file is one.
const inputs = Object.entries(metafile.outputs['dist/app.js'].inputs).filter(([, input]) => input.bytesInOutput > 0);
const packages = new Set(inputs.flatMap(([path]) => path.match(/^node_modules\/[^/]+/) ?? []));
const notices = [...packages].sort().map((dir) => {
  const licence = readdirSync(dir).find((name) => name.startsWith('LICENSE'));
  return `/*! ${dir.split('/')[1]}\n\n${readFileSync(`${dir}/${licence}`, 'utf8')}*/\n`;
});

mkdirSync('dist', { recursive: true });
for (const { path, text } of outputFiles) {
  const whole = path.endsWith('.js') ? text + notices.join('') : text;
  if (!process.argv.includes('--check')) {
    writeFileSync(path, whole);
  } else if (!existsSync(path) || readFileSync(path, 'utf8') !== whole) {
    console.error(`${path} is out of date; run \`npm run build\` in viewer/ and commit it`);
    process.exitCode = 1;
  }
}
