/* The types of Open MPI's ABI. This header is not installed: only its C++ library is built with it. */
#define FOR_OPEN_MPI 1

typedef long MPI_Aint;
typedef long long MPI_Offset, MPI_Count;
typedef int MPI_Fint;

typedef void *MPI_Comm, *MPI_Datatype, *MPI_Errhandler, *MPI_File, *MPI_Group, *MPI_Info;
typedef void *MPI_Message, *MPI_Op, *MPI_Request, *MPI_Session, *MPI_Win;
typedef void *MPI_T_enum, *MPI_T_cvar_handle, *MPI_T_pvar_handle, *MPI_T_pvar_session;
typedef void *MPI_T_event_registration, *MPI_T_event_instance;

typedef struct {
    int MPI_SOURCE;
    int MPI_TAG;
    int MPI_ERROR;
    int cancelled;
    size_t bytes;
} MPI_Status, MPI_F08_status;
