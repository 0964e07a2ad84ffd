#pragma once

typedef void *(*Dlsym)(void *, const char *);

Dlsym real_dlsym(void);
