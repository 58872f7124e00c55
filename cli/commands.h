// The commands of the program. docs/command-line.md describes them.

#ifndef HOTROW_CLI_COMMANDS_H_
#define HOTROW_CLI_COMMANDS_H_

#include "cli/command.h"

namespace hotrow::cli {

Command ServeCommand();
Command TableCommand();
Command LeaseCommand();
Command CheckpointCommand();
Command PutCommand();
Command GetCommand();
Command EraseCommand();
Command StatusCommand();
Command PlanCommand();

Command ImportCommand();
Command ExportCommand();
Command ModelCommand();

Command RebalanceCommand();
Command DrainCommand();
Command UndrainCommand();
Command RemoveCommand();
Command VerifyCommand();
Command RecoverCommand();

}  // namespace hotrow::cli

#endif  // HOTROW_CLI_COMMANDS_H_
