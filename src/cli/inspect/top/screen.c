#include "cli/inspect/top/screen.h"

#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <termios.h>

#include "base/clock.h"
#include "base/sys.h"

/* The alternate screen, with no cursor. */
#define ENTER "\033[?1049h\033[?25l"
#define LEAVE "\033[?25h\033[?1049l"

static struct termios saved;
static volatile sig_atomic_t is_open, is_shown;

static void show(void)
{
	struct termios raw = saved;

	raw.c_lflag &= ~(tcflag_t)(ICANON | ECHO);
	raw.c_cc[VMIN] = 1;
	raw.c_cc[VTIME] = 0;
	is_shown = true;
	tcsetattr(STDIN_FILENO, TCSANOW, &raw);
	sys_write(STDOUT_FILENO, ENTER, strlen(ENTER));
}

static void hide(void)
{
	if (!is_shown)
		return;
	sys_write(STDOUT_FILENO, LEAVE, strlen(LEAVE));
	tcsetattr(STDIN_FILENO, TCSANOW, &saved);
	is_shown = false;
}

/* Lets the signal do what it would have done. Only one that stops the program returns. */
static void pass_on(int number)
{
	struct sigaction ours;
	int saved_errno = errno;
	sigset_t only;

	hide();
	sigaction(number, &(struct sigaction){ .sa_handler = SIG_DFL }, &ours);
	sigemptyset(&only);
	sigaddset(&only, number);
	sigprocmask(SIG_UNBLOCK, &only, NULL);
	raise(number);
	sigaction(number, &ours, NULL);
	if (is_open)
		show();
	errno = saved_errno;
}

/* It only ends the wait. */
static void note_resize(int number)
{
}

static void catch_signals(void)
{
	for (int number = 1; number < NSIG; number++) {
		struct sigaction action;

		if (number == SIGCHLD || number == SIGCONT || number == SIGURG ||
		    number == SIGTTIN || number == SIGTTOU || sigaction(number, NULL, &action) ||
		    action.sa_handler != SIG_DFL)
			continue;
		action.sa_handler = number == SIGWINCH ? note_resize : pass_on;
		action.sa_flags = SA_RESTART;
		sigaction(number, &action, NULL);
	}
}

bool screen_is_available(void)
{
	const char *type = getenv("TERM");

	return type && *type && strcmp(type, "dumb") != 0 && isatty(STDOUT_FILENO) &&
	       tcgetpgrp(STDIN_FILENO) == getpgrp();
}

void screen_open(void)
{
	/* A frame is written at once, and so does not flicker. */
	static char buffer[1 << 16];

	setvbuf(stdout, buffer, _IOFBF, sizeof(buffer));
	tcgetattr(STDIN_FILENO, &saved);
	catch_signals();
	is_open = true;
	show();
}

void screen_close(void)
{
	is_open = false;
	hide();
}

struct screen_size screen_start_frame(void)
{
	struct winsize size = { 0 };

	ioctl(STDOUT_FILENO, TIOCGWINSZ, &size);
	fputs("\033[H", stdout);
	return (struct screen_size){ size.ws_row ? size.ws_row : 24,
				     size.ws_col ? size.ws_col : 80 };
}

void screen_end_frame(void)
{
	fputs("\033[J", stdout);
	fflush(stdout);
}

enum screen_event screen_wait(uint64_t deadline_ns)
{
	struct pollfd keyboard = { STDIN_FILENO, POLLIN, 0 };
	uint64_t left_ns = deadline_ns - min_u64(deadline_ns, clock_now_ns());
	int ready = poll(&keyboard, 1, (int)((left_ns + NS_PER_MS - 1) / NS_PER_MS));
	char key;

	if (ready <= 0)
		return ready ? SCREEN_REDRAW : SCREEN_TIMEOUT;
	if (sys_read(STDIN_FILENO, &key, 1) != 1 || key == 'q' || key == 'Q' ||
	    key == (char)saved.c_cc[VEOF])
		return SCREEN_QUIT;
	return clock_now_ns() < deadline_ns ? SCREEN_REDRAW : SCREEN_TIMEOUT;
}
