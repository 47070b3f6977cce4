/* Random traffic in which every byte is checked. Each part builds on those before it. */
#include "model.h"

#include "messages.h"

#include "collectives.h"
#include "windows.h"
