/* This process's place in its container's share. */
#pragma once
#include <stdbool.h>

#include "pages.h"

extern const struct control *control;
extern const struct slots *slots;
extern struct slot *_Atomic own;

/* Each says why on stderr when it fails. `share_open` sets `control` and `slots`; `share_join` sets `own` too. */
bool share_open(void);
bool share_join(void);

bool share_slot_lives(unsigned index);
bool daemon_alive(uint64_t now);

/* Without a daemon the card is lent to everyone. Queues stay short, so that turns can begin again at once. */
enum gate share_gate(void);

void daemon_ring(void);
