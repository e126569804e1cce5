// Keeps a dragged slider or a busy stream from piling up requests.

export const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

/** Runs `work` one at a time. Any number of calls during a run lead to one more run. */
export function oneAtATime(work, restMilliseconds = 0) {
  let running = false;
  let wanted = false;
  return async () => {
    wanted = true;
    if (running) return;
    running = true;
    try {
      while (wanted) {
        wanted = false;
        await work();
        await pause(restMilliseconds);
      }
    } finally {
      running = false;
    }
  };
}
