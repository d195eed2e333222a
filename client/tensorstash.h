#pragma once

// The whole C++ client. Start with tensorstash::Stash.
#include "client/formats/transfer.h"
#include "client/loader.h"
#include "client/stash.h"
