// Which part of a scene is on screen: dragged, zoomed, and kept in the address.
import { select, type Selection } from 'd3-selection';
import { zoom, zoomIdentity, ZoomTransform, type D3ZoomEvent } from 'd3-zoom';
import { visibleRect, type View } from './paint';
import { NODE, type Scene } from './scene';

export const ZOOM = { least: 0.1, most: 3, step: 1.25, readable: 0.8 };
/** So much of the scene stays on screen, so that it cannot be lost. */
const KEPT = 80;

function clamp(value: number, low: number, high: number): number {
  return Math.max(low, Math.min(high, value));
}

export class Camera {
  view: View;
  private readonly target: Selection<HTMLElement, unknown, null, undefined>;
  private readonly behaviour = zoom<HTMLElement, unknown>();
  private readonly observer: ResizeObserver;

  /** `onRest` gets the text of a position that it has come to stay at. */
  constructor(
    element: HTMLElement,
    private readonly scene: Scene,
    onMove: (view: View) => void,
    onRest: (at: string) => void,
  ) {
    this.view = { transform: zoomIdentity, width: element.clientWidth, height: element.clientHeight };
    const change = (changes: Partial<View>) => {
      onMove((this.view = { ...this.view, ...changes }));
      this.behaviour.scaleExtent([this.leastZoom, ZOOM.most]);
    };
    this.behaviour
      .clickDistance(4)
      .constrain((transform) => this.constrained(transform))
      .on('zoom', ({ transform }: D3ZoomEvent<HTMLElement, unknown>) => change({ transform }))
      .on('end', () => onRest(this.at));
    this.target = select(element).call(this.behaviour).on('dblclick.zoom', null);
    // A touchpad's sideways stroke, or the wheel with Shift, pans.
    this.target.on(
      'wheel.pan',
      (event: WheelEvent) => {
        if (!event.shiftKey && Math.abs(event.deltaX) <= Math.abs(event.deltaY)) return;
        event.preventDefault();
        event.stopImmediatePropagation();
        this.pan(event.deltaX || event.deltaY, 0);
      },
      { capture: true, passive: false },
    );
    this.observer = new ResizeObserver(() => change({ width: element.clientWidth, height: element.clientHeight }));
    this.observer.observe(element);
  }

  close(): void {
    this.observer.disconnect();
    this.behaviour.on('zoom', null).on('end', null);
    this.target.on('.zoom', null).on('.pan', null);
  }

  private constrained({ k, x, y }: ZoomTransform): ZoomTransform {
    const along = (shift: number, whole: number, screen: number) => {
      const kept = Math.min(KEPT, whole * k);
      return clamp(shift, kept - whole * k, screen - kept);
    };
    return new ZoomTransform(
      k,
      along(x, this.scene.width, this.view.width),
      along(y, this.scene.height, this.view.height),
    );
  }

  private set(k: number, x: number, y: number): void {
    this.target.call((target) => this.behaviour.transform(target, this.constrained(new ZoomTransform(k, x, y))));
  }

  private get fittingZoom(): number {
    return Math.min(1, this.view.width / this.scene.width, this.view.height / this.scene.height) || ZOOM.least;
  }

  get leastZoom(): number {
    return Math.min(ZOOM.least, this.fittingZoom);
  }

  fit(): void {
    this.centre(this.scene.width / 2, this.scene.height / 2, this.fittingZoom);
  }

  get at(): string {
    const { x, y, k } = this.view.transform;
    return [Math.round(-x / k), Math.round(-y / k), Number(k.toPrecision(4))].join();
  }

  /** Without a position it stays where it is, which at first is the beginning. */
  restore(at: string | undefined): void {
    const [left = NaN, top = NaN, zoomed = NaN] = at?.split(',').map(Number) ?? [];
    const k = clamp(zoomed, this.leastZoom, ZOOM.most);
    if (Number.isFinite(left + top + k)) this.set(k, -left * k, -top * k);
    else this.pan(0, 0);
  }

  centre(x: number, y: number, k = this.view.transform.k): void {
    this.set(k, this.view.width / 2 - x * k, this.view.height / 2 - y * k);
  }

  centreNode(node: number): void {
    this.centre(this.scene.x(node), this.scene.y(node), Math.max(this.view.transform.k, ZOOM.readable));
  }

  shows(node: number): boolean {
    const [{ left, top, right, bottom }, x, y] = [visibleRect(this.view), this.scene.x(node), this.scene.y(node)];
    return (
      left <= x - NODE.width / 2 &&
      x + NODE.width / 2 <= right &&
      top <= y - NODE.height / 2 &&
      y + NODE.height / 2 <= bottom
    );
  }

  pan(right: number, down: number): void {
    const { k, x, y } = this.view.transform;
    this.set(k, x - right, y - down);
  }

  /** About the middle, but a scene that begins on screen begins at the same place afterwards. */
  zoomTo(wanted: number): void {
    const {
      transform: { k, x, y },
      width,
      height,
    } = this.view;
    const next = clamp(wanted, this.leastZoom, ZOOM.most);
    const along = (shift: number, screen: number) => (shift === 0 ? 0 : screen / 2 + ((shift - screen / 2) * next) / k);
    this.set(next, along(x, width), along(y, height));
  }

  zoomBy(steps: number): void {
    this.zoomTo(this.view.transform.k * ZOOM.step ** steps);
  }
}
