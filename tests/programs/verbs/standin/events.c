/* Hands out the asynchronous events that others have written into a context's pipe. */
#include "objects.h"

typedef enum { OF_PORT, OF_QUEUE_PAIR, OF_COMPLETION_QUEUE, OF_SHARED_QUEUE } Subject;

static Subject subject_of(enum ibv_event_type type)
{
    switch (type) {
    case IBV_EVENT_QP_FATAL:
    case IBV_EVENT_QP_REQ_ERR:
    case IBV_EVENT_QP_ACCESS_ERR:
    case IBV_EVENT_QP_LAST_WQE_REACHED:
        return OF_QUEUE_PAIR;
    case IBV_EVENT_CQ_ERR:
        return OF_COMPLETION_QUEUE;
    case IBV_EVENT_SRQ_LIMIT_REACHED:
        return OF_SHARED_QUEUE;
    default:
        return OF_PORT;
    }
}

static void count_unacknowledged(const struct ibv_async_event *event, int change)
{
    Subject subject = subject_of(event->event_type);
    if (subject == OF_QUEUE_PAIR)
        ((QueuePair *)event->element.qp)->unacknowledged += change;
    else if (subject == OF_COMPLETION_QUEUE)
        ((CompletionQueue *)event->element.cq)->unacknowledged += change;
    else if (subject == OF_SHARED_QUEUE)
        ((ReceiveQueue *)event->element.srq)->unacknowledged += change;
}

EXPORTED int ibv_get_async_event(struct ibv_context *context, struct ibv_async_event *event)
{
    for (Event raised; read(context->async_fd, &raised, sizeof raised) == sizeof raised;) {
        HOLD(&process_lock);
        Subject subject = subject_of(raised.type);
        *event = (struct ibv_async_event){.event_type = raised.type};
        if (subject == OF_PORT) {
            event->element.port_num = raised.element;
            return 0;
        }
        /* The union's pointers are all alike. Events of destroyed objects are dropped. */
        event->element.qp = subject == OF_QUEUE_PAIR ? find_queue_pair(context, raised.element)
                                                     : fabric->rings[raised.element].object;
        if (event->element.qp) {
            count_unacknowledged(event, 1);
            return 0;
        }
    }
    return -1;
}

EXPORTED void ibv_ack_async_event(struct ibv_async_event *event)
{
    HOLD(&process_lock);
    count_unacknowledged(event, -1);
}
