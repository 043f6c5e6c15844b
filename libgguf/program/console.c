#include "libgguf/program/console.h"

#include <inttypes.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "libgguf/support/memory.h"
#include "libgguf/support/platform.h"
#include "libgguf/support/show.h"

static const double REDRAW_SECONDS = 0.1, FIRST_LINE_SECONDS = 1, LOG_LINE_SECONDS = 10;

static void erase_bar(console *out) {
    if (out->bar_visible) fputs("\r\033[K", stderr);
    out->bar_visible = false;
}

static size_t terminal_width(void) {
    struct winsize size;
    return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col ? size.ws_col : 80;
}

static void show_progress(console *out, double now, bool finished) {
    double elapsed = GGUF_MAX(now - out->started, 1e-6), rate = (double)out->done / elapsed;
    double fraction = out->total ? GGUF_MIN((double)out->done / (double)out->total, 1.0) : 0;
    char speed[64] = "", bar[24] = "", line[384];
    if (out->unit && strcmp(out->unit, "B") == 0)
        snprintf(speed, sizeof speed, ", %s/s", show_bytes((uint64_t)rate).text);
    else if (out->unit)
        snprintf(speed, sizeof speed, ", %s %s/s", show_count((uint64_t)rate).text, out->unit);
    if (out->on_terminal) snprintf(bar, sizeof bar, "[%-16.*s] ", (int)(fraction * 16), "################");
    if (finished)
        snprintf(line, sizeof line, "%s: done in %s%s", out->label, show_duration(elapsed).text, speed);
    else
        snprintf(line, sizeof line, "%s: %s%d%%%s, %s left%s%s", out->label, bar, (int)(100 * fraction),
                 speed, fraction > 0 ? show_duration(elapsed / fraction - elapsed).text : "?",
                 out->detail[0] ? ", " : "", out->detail);

    erase_bar(out);
    out->bar_visible = out->on_terminal && !finished;
    size_t length = out->bar_visible ? GGUF_MIN(strlen(line), terminal_width() - 1) : strlen(line);
    show_escaped(stderr, (gguf_str){ line, gguf_utf8_valid_prefix(line, length) });
    if (!out->bar_visible) fputc('\n', stderr);
    fflush(stderr);
    out->next_shown = now + (out->on_terminal ? REDRAW_SECONDS : LOG_LINE_SECONDS);
}

static void begin_stage(gguf_listener *self, const char *label, uint64_t total, const char *unit) {
    console *out = (console *)self;
    snprintf(out->label, sizeof out->label, "%s", label);
    out->detail[0] = '\0';
    out->unit = unit;
    out->done = 0;
    out->total = total;
    out->started = gguf_platform_seconds();
    out->next_shown = out->started + (out->on_terminal ? REDRAW_SECONDS : FIRST_LINE_SECONDS);
    out->in_stage = !out->quiet;
}

static void advance_stage(gguf_listener *self, uint64_t amount, const char *detail) {
    console *out = (console *)self;
    if (!out->in_stage) return;
    pthread_mutex_lock(&out->lock);
    out->done += amount;
    if (detail) snprintf(out->detail, sizeof out->detail, "%s", detail);
    double now = gguf_platform_seconds();
    /* The advance that completes the stage is shown by end_stage(). */
    if (now >= out->next_shown && out->done != out->total) show_progress(out, now, false);
    pthread_mutex_unlock(&out->lock);
}

static void end_stage(gguf_listener *self) {
    console *out = (console *)self;
    if (out->in_stage && out->done && out->done >= out->total)
        show_progress(out, gguf_platform_seconds(), true);
    erase_bar(out);
    fflush(stderr);
    out->in_stage = false;
}

static void write_place(const char *kind, const char *name) {
    if (!name[0]) return;
    fputs(kind, stderr);
    show_escaped(stderr, gguf_str_of(name));
    fputs(": ", stderr);
}

static void write_message(console *out, const char *severity, const gguf_error *place, const char *text) {
    pthread_mutex_lock(&out->lock);
    erase_bar(out);
    fprintf(stderr, "%s: %s: ", out->program, severity);
    write_place("", place->file);
    write_place("key ", place->key);
    write_place("tensor ", place->tensor);
    show_escaped(stderr, gguf_str_of(text));
    fputc('\n', stderr);
    fflush(stderr);
    pthread_mutex_unlock(&out->lock);
}

static void show_note(gguf_listener *self, const char *text) {
    static const gguf_error nowhere;
    write_message((console *)self, "note", &nowhere, text);
}

void console_error(console *out, const gguf_error *err) { write_message(out, "error", err, err->what); }

void console_init(console *out, const char *program) {
    const char *terminal = getenv("TERM");
    *out = (console){
        .listener = { show_note, begin_stage, advance_stage, end_stage },
        .program = program,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .on_terminal = isatty(STDERR_FILENO) && !(terminal && strcmp(terminal, "dumb") == 0),
    };
    setvbuf(stderr, NULL, _IOFBF, BUFSIZ); /* Whole lines, not single characters, reach a shared log. */
}
